"""Keep a recording that says nothing of the machine that made it."""

import getpass
import re
import socket
import sys
from pathlib import Path

import msgspec

from mlwatch.recording import RecordingWriter, every_record, open_recording
from mlwatch.recording.gpus import gpus_of
from mlwatch.recording.records import AnyRecord, Header, Source
from tests.golden.cases import STAGE
from tests.golden.privacy import ABSOLUTE_PATH, private_details
from tests.helpers import JOB_FOLDERS

KEPT = Path(__file__).parent / "training.mlwatch"


class _Scrubber:
    """The golden jobs run from the stage. That takes root, so these are moved there afterwards."""

    def __init__(self, recording):
        self._renamed = {str(folder): str(STAGE) for folder in JOB_FOLDERS}
        self._renamed[sys.prefix + "/"] = f"{STAGE}/venv/"
        uuids = (gpu.key for gpu in gpus_of(recording) if gpu.key != gpu.label)
        self._renamed |= {key: f"{key[:3]}-{number:08}" for number, key in enumerate(uuids)}
        names = "|".join(map(re.escape, (socket.gethostname(), getpass.getuser())))
        self._own_names = re.compile(rf"(?<![\w.-])({names})(?![\w.-])")

    def renamed(self, text):
        for old, new in self._renamed.items():
            text = text.replace(old, new)
        return text

    def text(self, text):
        return self._own_names.sub("someone", ABSOLUTE_PATH.sub(self._staged, self.renamed(text)))

    @staticmethod
    def _staged(match):
        path = match[0]
        if path.startswith(f"{STAGE}/"):
            return path
        _, is_library, within = path.partition("/lib/")
        return f"{STAGE}/venv/lib/{within}" if is_library else f"{STAGE}/{Path(path).name}"

    def _value(self, value):
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self._value(key): self._value(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._value(each) for each in value]
        return value

    def record(self, record):
        if isinstance(record, Source):
            return msgspec.structs.replace(record, file=self.text(record.file))
        return msgspec.convert(self._value(msgspec.to_builtins(record)), AnyRecord)


def write_scrubbed(source, target):
    """Returns the copy, opened."""
    recording = open_recording(source, verify=True)
    scrubber = _Scrubber(recording)
    with RecordingWriter(target, scrubber.record(recording.header)) as writer:
        for name in recording.names():
            for points in recording.series(name).chunks():
                writer.add_points(scrubber.renamed(name), *points)
        for record in every_record(recording):
            if not isinstance(record, Header):
                writer.add(scrubber.record(record))
    copy = open_recording(target, verify=True)
    assert not private_details(copy)
    return copy
