"""The wheel, installed into a clean environment outside the checkout, does the main job."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT, wait_until

OPEN_WINDOW = """
import sys
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication
from mlwatch.cli import main
exec_ = QApplication.exec
def briefly(*_):
    QTimer.singleShot(0, QApplication.closeAllWindows)
    print("windows", sum(w.isVisible() for w in QApplication.topLevelWidgets()))
    return exec_()
QApplication.exec = briefly
sys.exit(main(["open", "run.mlwatch"]))
"""


@pytest.mark.framework
@pytest.mark.timeout(900)
@pytest.mark.slow
def test_the_wheel_attaches_diagnoses_repairs_and_exports(start_job, tmp_path):
    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    # Without the links that `make` adds, as a fresh clone has it.
    for name in ("mlwatch", "probes", "resources", "ui"):
        links = shutil.ignore_patterns("probes", "resources", "ui", "__pycache__")
        shutil.copytree(ROOT / name, tmp_path / "source" / name, ignore=links)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    run(sys.executable, "-m", "build", "--outdir", "dist", "source")
    shutil.rmtree(tmp_path / "source")
    run(sys.executable, "-m", "venv", "clean")
    run("clean/bin/pip", "install", "--no-compile", *(tmp_path / "dist").glob("*.whl"))

    mlwatch, pid = "clean/bin/mlwatch", str(start_job("running_loss").pid)

    def holders():
        run(mlwatch, "record", "--pid", pid, "--duration", "20", "-o", "run.mlwatch", "--overwrite")
        report = json.loads(run(mlwatch, "report", "run.mlwatch", "--json"))
        return [finding["holder"] for finding in report["findings"]]

    assert wait_until(holders, "a finding") == ["trainer.running_loss"]
    assert json.loads(run(mlwatch, "apply", pid, "release-tapes", "--json"))["state"] == "applied"
    run(mlwatch, "export", "run.mlwatch", "-o", "run.html")
    assert "trainer.running_loss" in (tmp_path / "run.html").read_text()
    assert run("clean/bin/python", "-c", OPEN_WINDOW) == "windows 1\n"
    launched = "import sys; print('_mlwatch_probe' in sys.modules)"
    assert (
        run(mlwatch, "record", "-o", "b.mlwatch", "--", sys.executable, "-c", launched) == "True\n"
    )
