"""Colours that are shown together stay apart, with each kind of colour blindness."""

from itertools import combinations

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication

from mlwatch.recording.records import TENSOR_ROLES
from mlwatch.ui.theme import COLOURS, theme
from tests.views.generated import leaking_run

# Machado, Oliveira and Fernandes (2009), at full severity. They act on linear RGB.
VISIONS = {
    "normal": np.eye(3),
    "protanopia": [
        [0.152286, 1.052583, -0.204868],
        [0.114503, 0.786281, 0.099216],
        [-0.003882, -0.048116, 1.051998],
    ],
    "deuteranopia": [
        [0.367322, 0.860646, -0.227968],
        [0.280085, 0.672501, 0.047413],
        [-0.011820, 0.042940, 0.968881],
    ],
    "tritanopia": [
        [1.255528, -0.076749, -0.178779],
        [-0.078411, 0.930809, 0.147602],
        [0.004733, 0.691367, 0.303900],
    ],
}
XYZ_FROM_RGB = np.array(
    [[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]]
)
# In CIELAB, where about 2.3 is the least difference that can be seen at all.
LEAST_DIFFERENCE = 14
TOGETHER = {
    "host memory": ("rss", "children", "muted"),
    "GPU memory": ("gpu", "muted", "rss"),
    "step time": ("step", "muted"),
    "comparison": ("first", "second"),
    "breakdown": (*TENSOR_ROLES, "live", "muted", "held", "files", "children"),
    "severity": ("healthy", "warning", "critical", "info"),
}


def seen(name, dark, vision):
    srgb = np.array(list(bytes.fromhex(COLOURS[name][dark][1:]))) / 255
    linear = np.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
    xyz = XYZ_FROM_RGB @ np.clip(VISIONS[vision] @ linear, 0, 1) / XYZ_FROM_RGB.sum(axis=1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116)
    return np.array([116 * y - 16, 500 * (x - y), 200 * (y - z)])


def difference(one, other, dark, vision):
    return float(np.linalg.norm(seen(one, dark, vision) - seen(other, dark, vision)))


@pytest.mark.parametrize("vision", VISIONS)
@pytest.mark.parametrize("dark", [False, True], ids=["light", "dark"])
def test_colours_that_share_a_plot_differ_from_each_other_and_the_background(dark, vision):
    pairs = {pair for names in TOGETHER.values() for pair in combinations((*names, "base"), 2)}
    differences = {pair: round(difference(*pair, dark, vision), 1) for pair in pairs}
    assert {pair: d for pair, d in differences.items() if d < LEAST_DIFFERENCE} == {}


def test_the_simulation_confuses_what_colour_blind_people_do(monkeypatch):
    monkeypatch.setitem(COLOURS, "red", ("#c83c00",))
    monkeypatch.setitem(COLOURS, "green", ("#6e8200",))
    assert difference("red", "green", False, "normal") > 4 * LEAST_DIFFERENCE
    assert difference("red", "green", False, "deuteranopia") < LEAST_DIFFERENCE


def test_the_window_follows_the_systems_theme_unless_one_is_chosen(user, window, monkeypatch):
    hints, page = QGuiApplication.styleHints(), user.show(leaking_run())

    def system_turns(scheme):
        # The offscreen platform has no theme to change, so its announcement is made for it.
        monkeypatch.setattr(type(hints), "colorScheme", lambda _: scheme)
        hints.colorSchemeChanged.emit(scheme)

    def painted():
        parts = page.timeline.plots, page.header, page.drawer
        return {
            "dark" if p.grab().toImage().pixelColor(3, 3).lightness() < 128 else "light"
            for p in parts
        }

    theme().choose("system")
    system_turns(Qt.ColorScheme.Dark)
    assert painted() == {"dark"}
    system_turns(Qt.ColorScheme.Light)
    assert painted() == {"light"}
    theme().choose("light")
    system_turns(Qt.ColorScheme.Dark)
    assert painted() == {"light"}
    theme().choose("system")
    assert painted() == {"dark"}
    system_turns(Qt.ColorScheme.Unknown)
