"""The window on a long recording, beside a short one and beside plain pyqtgraph.

    python benchmarks/window.py [--steps N] [--live]

Each measurement runs in a process of its own, so that its peak memory is its own. Painting is
offscreen, at 1280×720, unless QT_QPA_PLATFORM says otherwise. Exits 1 on a regression.
"""

from __future__ import annotations

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import psutil
from harness import judge

from mlwatch.recording import RecordingWriter, names, open_recording
from mlwatch.recording.records import Census, Header, Holder, ProbeStatus, Profile, ProfileRow
from mlwatch.units import MIB
from mlwatch.views.axis import Span

if TYPE_CHECKING:
    from mlwatch.ui.main_window import MainWindow
    from mlwatch.ui.pages.job_page import JobPage

Figures = dict[str, float]
SHORT_STEPS = 10_000
STEP_S, SAMPLE_S = 0.01, 0.1
WEEK_S, SLOW_STEP_S = 7 * 86_400, 0.1
LIVE_S, SETTLE_MS = 30.0, 65_000  # a job is examined more closely in its first minute
ROUNDS = 3
HEADER = Header(t=0, started_at=0, mlwatch_version="", pid=1, cmdline=["python", "train.py"])
HEALTHY_JOB = """
import time, torch
torch.set_num_threads(1)
model = torch.nn.Linear(64, 64)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
print("ready", flush=True)
while True:
    optimizer.zero_grad()
    model(torch.randn(32, 64)).square().mean().backward()
    optimizer.step()
    time.sleep(0.01)
"""


def generate(writer: RecordingWriter, start: float, end: float, step_s: float) -> None:
    """Noisy steps, a sawtooth of RSS, and the records that come with them."""
    random = np.random.default_rng(int(start))
    steps, samples = np.arange(start, end, step_s), np.arange(start, end, SAMPLE_S)
    writer.add_points(names.STEP, steps, step_s * random.lognormal(-0.02, 0.2, len(steps)))
    rss = (800 + samples % 20 + random.integers(0, 8, len(samples))).round() * MIB
    writer.add_points(names.RSS, samples, rss)
    writer.add_points(names.RSS_PEAK, samples, rss + MIB)
    holders = [Holder(path=f"v{i}", scope="main", type="list", bytes=i * MIB) for i in range(40)]
    for t in np.arange(start, end, 300).tolist():
        writer.add(Census(t=t, holders=holders))
        writer.add(Profile(t=t, span_s=300, rows=[ProfileRow(phase="forward", samples=100)]))
    writer.flush()


def write_recording(path: Path, steps: int) -> None:
    with RecordingWriter(path, HEADER) as writer:
        writer.add(ProbeStatus(t=0, state="attached"))
        for first in range(0, steps, 100_000):
            generate(writer, first * STEP_S, min(first + 100_000, steps) * STEP_S, STEP_S)


def tour(length: float) -> Iterator[tuple[float, float]]:
    """Zoom in to a tenth, pan, and zoom out again."""
    width, middle = length, length * 0.4
    for factor, shift in [(0.89, 0.0)] * 20 + [(1.0, 0.1)] * 40 + [(1 / 0.89, 0.0)] * 20:
        width *= factor
        middle = min(max(middle + shift * width, width / 2), length - width / 2)
        yield middle - width / 2, middle + width / 2


def open_window() -> MainWindow:
    from PySide6.QtWidgets import QApplication

    from mlwatch.ui.main_window import MainWindow

    QApplication([])
    window = MainWindow()
    window.resize(1280, 720)
    return window


def run_until(done: Callable[[], object]) -> None:
    from PySide6.QtCore import QCoreApplication, QEventLoop

    while not done():
        QCoreApplication.processEvents(QEventLoop.ProcessEventsFlag.WaitForMoreEvents)
    QCoreApplication.processEvents()  # the paint that the last event asked for


def settle(page: JobPage) -> None:
    run_until(lambda: page.timeline.frame and not page.timeline.busy)


def peak_mib() -> float:
    """Not ru_maxrss, which starts from the parent's."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def frame_figures(open_s: float, frames: list[float]) -> Figures:
    median, slow = statistics.median(frames), float(np.percentile(frames, 95))
    return {"open_s": open_s, "frame_ms": median * 1e3, "p95_ms": slow * 1e3, "mib": peak_mib()}


def measure_window(path: str) -> Figures:
    window = open_window()
    began = time.perf_counter()
    page = window.show_recording(open_recording(Path(path)))
    window.show()
    settle(page)
    open_s = time.perf_counter() - began
    run_until(lambda: page.job.status)
    settle(page)
    frames = []
    for start, end in tour(page.job.recording.duration_s):
        began = time.perf_counter()
        page.timeline.overview.moved.emit(Span(start, end))
        settle(page)
        frames.append(time.perf_counter() - began)
    return frame_figures(open_s, frames)


def measure_pyqtgraph(path: str) -> Figures:
    """The same two series as arrays, with pyqtgraph's own clipping and peak downsampling."""
    import pyqtgraph as pg

    application = pg.mkQApp()
    began = time.perf_counter()
    recording = open_recording(Path(path))
    view = pg.GraphicsLayoutWidget(size=(1280, 360))
    plots = [view.addPlot(row=row, col=0) for row in range(2)]
    plots[1].setXLink(plots[0])
    for plot, name in zip(plots, (names.RSS, names.STEP), strict=True):
        times, values = map(np.concatenate, zip(*recording.series(name).chunks(), strict=True))
        plot.setDownsampling(auto=True, mode="peak")
        plot.setClipToView(True)
        plot.setXRange(0, recording.duration_s, padding=0)
        plot.plot(times, values, skipFiniteCheck=True)
    view.show()
    application.processEvents()
    open_s = time.perf_counter() - began
    frames = []
    for start, end in tour(recording.duration_s):
        began = time.perf_counter()
        plots[0].setXRange(start, end, padding=0)
        application.processEvents()
        application.processEvents()
        frames.append(time.perf_counter() - began)
    return frame_figures(open_s, frames)


def measure_week(folder: str) -> Figures:
    """A recording that grows by the hour, drawn and diagnosed as it does."""
    window = open_window()
    resident = []
    with RecordingWriter(Path(folder) / "week.mlwatch", HEADER) as writer:
        page = window.show_recording(writer.recording)
        window.show()
        for hour, start in enumerate(range(0, WEEK_S, 3600)):
            generate(writer, start, start + 3600, SLOW_STEP_S)
            page.drawer.setCurrentIndex(hour % page.drawer.count())
            page.job.refresh()
            run_until(lambda end=start: page.job.status and page.job.status.duration_s > end)
            settle(page)
            resident.append(psutil.Process().memory_info().rss / MIB)
    return {"day_2_mib": max(resident[24:48]), "day_7_mib": max(resident[-24:])}


def measure_live(_: str) -> Figures:
    """The whole monitor, attached to a real PyTorch job: its window, sampling and diagnosis."""
    from PySide6.QtCore import QTimer

    from mlwatch.session.local import LocalSession
    from mlwatch.ui.app import run_window

    figures: Figures = {}

    def cpu_s() -> float:
        return sum(resource.getrusage(resource.RUSAGE_SELF)[:2])

    def fill(window: MainWindow) -> None:
        window.resize(1280, 720)
        began = time.perf_counter()
        page = window.watch(LocalSession.attach(job.pid))
        window.show()
        run_until(lambda: (frame := page.timeline.frame) and len(frame.tracks[0].lines[0].x))
        figures["first_point_s"] = time.perf_counter() - began
        QTimer.singleShot(SETTLE_MS, lambda: start(window, "cpu_percent"))

    def start(window: MainWindow, name: str) -> None:
        used, began = cpu_s(), time.perf_counter()

        def stop() -> None:
            figures[name] = 100 * (cpu_s() - used) / (time.perf_counter() - began)
            if not window.isMinimized():
                window.showMinimized()
                start(window, "hidden_percent")

        QTimer.singleShot(round(LIVE_S * 1000), stop)

    with subprocess.Popen([sys.executable, "-c", HEALTHY_JOB], stdout=subprocess.PIPE) as job:
        try:
            assert job.stdout and job.stdout.readline() == b"ready\n"
            run_window(fill, must_quit=lambda: "hidden_percent" in figures)
        finally:
            job.kill()
    return figures


MEASUREMENTS = {
    "window": measure_window,
    "pyqtgraph": measure_pyqtgraph,
    "week": measure_week,
    "live": measure_live,
}


def measured(name: str, argument: Path, folder: Path) -> Figures:
    homes = {"XDG_CONFIG_HOME": str(folder), "XDG_DATA_HOME": str(folder)}
    environment = {"QT_QPA_PLATFORM": "offscreen", **os.environ, **homes}
    command = [sys.executable, __file__, "--measure", name, str(argument)]
    return dict(json.loads(subprocess.check_output(command, env=environment)))


def report(steps: int, folder: Path) -> bool:
    paths = {count: folder / f"{count}.mlwatch" for count in (SHORT_STEPS, steps)}
    for count, path in paths.items():
        write_recording(path, count)
    # In turns, so that a busy spell of the machine does not fall on one side alone.
    turns = [(name, count) for name in ("window", "pyqtgraph") for count in paths]
    rounds = [{t: measured(t[0], paths[t[1]], folder) for t in turns} for _ in range(ROUNDS)]
    rows = {
        turn: {figure: statistics.median(r[turn][figure] for r in rounds) for figure in figures}
        for turn, figures in rounds[0].items()
    }
    print(f"{'':10}{'steps':>12}{'open':>9}{'frame':>11}{'frame p95':>11}{'peak RSS':>10}")
    for (name, count), row in sorted(rows.items(), reverse=True):
        print(
            f"{name:10}{count:12,}{row['open_s']:7.2f} s{row['frame_ms']:8.1f} ms"
            f"{row['p95_ms']:8.1f} ms{row['mib']:6.0f} MiB"
        )
    short, long = rows["window", SHORT_STEPS], rows["window", steps]
    week = measured("week", folder, folder)
    targets = (
        ("Open to the first full plot, s", long["open_s"], 1.0),
        ("Frame, long over short", long["frame_ms"] / short["frame_ms"], 1.5),
        ("Peak RSS, MiB", long["mib"], 400),
        ("RSS on day 7 over day 2", week["day_7_mib"] / week["day_2_mib"], 1.1),
    )
    print(
        f"\nA simulated week: {week['day_2_mib']:.0f} MiB on day 2, {week['day_7_mib']:.0f} on 7\n"
    )
    held = [judge(*target) for target in targets]
    return all(held)


def report_live(folder: Path) -> bool:
    live = measured("live", folder, folder)
    held = [
        judge("Attach to the first plotted point, s", live["first_point_s"], 1.0),
        judge("Watching live, % of one core", live["cpu_percent"], 3.0, 4.0),
        judge("The same, minimised", live["hidden_percent"], 1.0, 2.9),
    ]
    return all(held)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000_000)
    parser.add_argument("--live", action="store_true", help="only the cost of watching a job")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        name, argument = args.measure
        print(json.dumps(MEASUREMENTS[name](argument)))
        return 0
    with tempfile.TemporaryDirectory() as folder:
        held = [args.live or report(args.steps, Path(folder)), report_live(Path(folder))]
    return int(not all(held))


if __name__ == "__main__":
    sys.exit(main())
