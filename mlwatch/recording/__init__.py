"""The recording: its contents, and the file that holds them."""

from mlwatch.recording.recording import Recording
from mlwatch.recording.series import Buckets, Series

__all__ = ["Buckets", "Recording", "Series"]
