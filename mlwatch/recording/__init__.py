"""The recording: its contents, and the file that holds them."""

from mlwatch.recording import library
from mlwatch.recording.reader import every_record, open_recording
from mlwatch.recording.recording import Recording
from mlwatch.recording.saving import save_copy
from mlwatch.recording.secrets import mask_secrets
from mlwatch.recording.series import Buckets, Series
from mlwatch.recording.writer import RecordingWriter

__all__ = [
    "Buckets",
    "Recording",
    "RecordingWriter",
    "Series",
    "every_record",
    "library",
    "mask_secrets",
    "open_recording",
    "save_copy",
]
