"""The plots with their controls. It keeps the viewport, and asks a worker for each frame."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QPushButton, QWidget

from mlwatch.ui import preferences
from mlwatch.ui.background import Reader
from mlwatch.ui.plots.arranging import ArrangeablePlots
from mlwatch.ui.plots.overview import Overview
from mlwatch.ui.plots.tracks_button import TracksButton
from mlwatch.ui.widgets import button, column, row, scrolling
from mlwatch.views.axis import Axis, Span, Viewport
from mlwatch.views.timeline import Frame, FrameSource

AXES: tuple[Axis, ...] = ("time", "step")
ZOOM_STEP = 0.7
PAN_STEP = 0.2
PATIENCE_MS = 10


class Timeline(QWidget):
    """The plots of a run, with controls to zoom, pan and select.

    `source` is called for each frame, and returns the function that a worker then runs.
    """

    drawn = Signal()
    moved = Signal()
    selection_changed = Signal()
    failed = Signal(object)

    def __init__(self, source: Callable[[], FrameSource], axis: Axis = "time") -> None:
        super().__init__()
        self.viewport = Viewport(axis, follow=True)
        self._source = source
        self._live = False
        self._reader: Reader[tuple[Viewport, Frame]] = Reader(self, self._show, self.failed.emit)
        self._late = QTimer(self, singleShot=True, interval=PATIENCE_MS)
        self._late.timeout.connect(self._stretch)
        self.plots = ArrangeablePlots()
        self.plots.zoomed.connect(self._zoom_at)
        self.plots.panned.connect(self.pan)
        self.plots.selected.connect(self.select)
        self.plots.reset.connect(self.show_whole)
        self.plots.resized.connect(self.refresh)
        self.tracks_button = tracks = TracksButton()
        tracks.changed.connect(self.refresh)
        self.plots.weighed.connect(tracks.weigh)
        self.plots.track_moved.connect(tracks.move_track)
        self.plots.hide_wanted.connect(tracks.set_shown)
        self.overview = Overview()
        self.overview.moved.connect(self._move_to)
        self.axis_buttons = {name: self._axis_button(name) for name in AXES}
        self.axis_buttons[axis].setChecked(True)
        self.follow_button = button("Follow live", self.toggle_follow, "Keep up with the job (L)")
        self.follow_button.setCheckable(True)
        self.follow_button.setChecked(True)
        self.follow_button.hide()
        whole = button("Whole run", self.show_whole, "Zoom all the way out (0)")
        axes = row(*self.axis_buttons.values(), spacing=0)
        controls = row(self.overview, tracks, axes, whole, self.follow_button, margins=(12, 4))
        area = scrolling(self.plots)
        area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setLayout(column(controls, area, spacing=0))

    def _axis_button(self, axis: Axis) -> QPushButton:
        made = button(axis.title(), self._choose_axis, f"Plot by {axis} (X)")
        made.setObjectName(axis)
        made.setCheckable(True)
        return made

    @property
    def frame(self) -> Frame | None:
        return self.plots.frame

    @property
    def busy(self) -> bool:
        return self._reader.busy

    def set_live(self, live: bool) -> None:
        self._live = live
        self.follow_button.setVisible(live)

    def refresh(self) -> None:
        columns, arrangement = self.plots.columns(), preferences.arrangement()
        viewport = replace(self.viewport, columns=columns, arrangement=arrangement)
        self._reader.request(partial(_read, self._source(), viewport))

    def _show(self, result: tuple[Viewport, Frame]) -> None:
        asked, frame = result
        self._late.stop()
        if asked.selection == self.viewport.selection:
            self.plots.selection = frame.selection
        self.plots.show_frame(frame)
        self.overview.show_frame(frame)
        self.tracks_button.show_frame(frame)
        if frame.span.axis != asked.axis == self.viewport.axis:  # there are no steps to count by
            self.set_axis(frame.span.axis)
        self.drawn.emit()

    def _stretch(self) -> None:
        """Move what is already drawn to the new span, while a slow read fetches the detail."""
        frame, span = self.frame, self.viewport.span
        if frame and span and span.axis == frame.span.axis and (target := self._target()):
            self.plots.show_frame(replace(frame, span=target))

    def _change(self, span: Span | None, *, follow: bool) -> None:
        self.viewport = replace(self.viewport, span=span, follow=follow)
        self.follow_button.setChecked(follow)
        self.refresh()
        if not self._late.isActive():
            self._late.start()
        self.moved.emit()

    def _target(self) -> Span | None:
        """Return the span that the view is heading for, so that gestures between frames count."""
        frame, span = self.frame, self.viewport.span
        if frame is None or span is None:
            return frame.whole if frame else None
        if span.axis != frame.span.axis:
            return frame.span
        shift = frame.whole.end - span.end if self.viewport.follow else 0
        return span.shifted(shift).inside(frame.whole)

    def _move_to(self, span: Span) -> None:
        if frame := self.frame:
            span = span.inside(frame.whole)
            slack = span.width * 1e-6
            at_end = span.end >= frame.whole.end - slack
            self._change(None if span.width >= frame.whole.width - slack else span, follow=at_end)

    def _zoom_at(self, factor: float, anchor: float) -> None:
        if span := self._target():
            self._move_to(span.scaled(factor, anchor))

    def _zoom(self, factor: float) -> None:
        if span := self._target():
            anchor = self.plots.pointed_position()
            if anchor is None:
                following = self._live and self.viewport.follow
                anchor = span.end if following else span.start + span.width / 2
            self._zoom_at(factor, anchor)

    def zoom_in(self) -> None:
        self._zoom(ZOOM_STEP)

    def zoom_out(self) -> None:
        self._zoom(1 / ZOOM_STEP)

    def pan(self, widths: float) -> None:
        if span := self._target():
            self._move_to(span.shifted(widths * span.width))

    def pan_left(self) -> None:
        self.pan(-PAN_STEP)

    def pan_right(self) -> None:
        self.pan(PAN_STEP)

    def show_whole(self) -> None:
        self._change(None, follow=True)

    def show_span(self, span: Span) -> None:
        self._change(span.scaled(1.1, span.start + span.width / 2), follow=False)

    def fit_selection(self) -> None:
        self.show_span(span) if (span := self.viewport.selection) else self.show_whole()

    def toggle_follow(self) -> None:
        if self.viewport.follow:
            self._change(self._target(), follow=False)
        else:
            span = self._target()
            self._change(span if span and span.start > 0 else None, follow=True)

    def toggle_axis(self) -> None:
        self.set_axis("step" if self.viewport.axis == "time" else "time")

    def _choose_axis(self) -> None:
        self.set_axis("step" if self.sender() is self.axis_buttons["step"] else "time")

    def set_axis(self, axis: Axis) -> None:
        self.viewport = replace(self.viewport, axis=axis)
        for name, made in self.axis_buttons.items():
            made.setChecked(name == axis)
        self.refresh()
        self.moved.emit()

    def select(self, span: Span | None) -> None:
        if span != self.viewport.selection:
            self.viewport = replace(self.viewport, selection=span)
            if span is None or span.axis == self.viewport.axis:
                self.plots.selection = span
            self.refresh()
            self.selection_changed.emit()

    def clear_selection(self) -> None:
        self.select(None)


def _read(source: FrameSource, viewport: Viewport) -> tuple[Viewport, Frame]:
    return viewport, source(viewport)
