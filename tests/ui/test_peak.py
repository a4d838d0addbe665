"""The Peak page and saving the weights, on a real job."""

import pytest
from PySide6.QtTest import QTest

from mlwatch.session.local import LocalSession
from mlwatch.ui.panels.save_dialog import SaveDialog
from tests.ui.user import LEFT, PLAIN, shown_rows


@pytest.mark.framework
def test_the_peak_is_drilled_into_and_the_weights_are_saved(user, start_job, tmp_path):
    job = start_job("peak_steps", "pytorch")
    page = user.settle(user.window.watch(LocalSession.attach(job.pid)))
    user.wait(lambda: page.job.status.steps, 90)
    user.press("Ctrl+0")
    user.click(page.peak.find_button)
    chart = page.peak.chart
    user.wait(lambda: chart.boxes, 60)
    assert "in the backward pass, at peak_steps.py" in page.peak.note.text()
    assert "Largest batch" in [row[0] for row in shown_rows(page.peak.facts)]

    def area_of(name):
        return next(area for box, area in chart.places() if box.place == name)

    QTest.mouseClick(chart, LEFT, PLAIN, area_of("Activations").center().toPoint())
    assert area_of("wide").width() > 0.9 * chart.width()
    page.peak.grouping.setCurrentText("By line")
    user.wait(lambda: "wide.1" in [box.place for box in chart.boxes])

    user.click(page.header.save_button)
    dialog = user.dialog(SaveDialog)
    user.type(dialog.folder, str(tmp_path / "weights"))
    user.click(dialog.save_button)
    user.wait(lambda: "between two steps" in dialog.outcome.text(), 60)
    assert (tmp_path / "weights" / "model.pt").exists()
    user.click(dialog.save_button)
    user.wait(lambda: "exists" in dialog.outcome.text(), 60)
