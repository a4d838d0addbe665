import threading

import pytest
from PySide6.QtWidgets import QProgressBar

from mlwatch.recording import open_recording, saving
from mlwatch.recording.storage.log import Log
from mlwatch.ui import preferences
from tests.recording.samples import contents, write_run


@pytest.mark.parametrize("cancelled", [False, True])
def test_saving_a_copy_shows_progress_and_can_be_cancelled(
    user, window, tmp_path, monkeypatch, cancelled
):
    recording = open_recording(write_run(tmp_path / "run.mlwatch"))
    user.show(recording)
    (folder := tmp_path / "copies").mkdir()
    (copy := folder / "copy.mlwatch").write_text("precious")
    released, read = threading.Event(), Log.read

    def read_until_halfway(log, offset, size):
        if size == saving._PIECE and offset > log.size / 2:
            assert released.wait(20)
        return read(log, offset, size)

    monkeypatch.setattr(saving, "_PIECE", 500)
    monkeypatch.setattr(Log, "read", read_until_halfway)
    window.files.save(recording, copy)
    bar = window.tasks.findChild(QProgressBar)
    user.wait(lambda: bar.isVisible() and bar.maximum() == 100 and 45 < bar.value() < 60)
    assert copy.read_text() == "precious"
    if cancelled:
        user.click(window.tasks.cancel_button)
    released.set()
    said = "Cancelled." if cancelled else f"Saved {copy}"
    user.wait(lambda: window.statusBar().currentMessage() == said)
    assert list(folder.iterdir()) == [copy]
    assert (copy in preferences.recent_files()) != cancelled
    if cancelled:
        assert copy.read_text() == "precious"
    else:
        assert contents(open_recording(copy)) == contents(recording)
