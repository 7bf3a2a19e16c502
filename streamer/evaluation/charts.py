"""Plots as geometry: the report's template draws them, and escapes their text."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from streamer.evaluation.arrays import Array
from streamer.evaluation.portrait import MapGroup
from streamer.evaluation.tables import SCORERS, Figures

# The drawing area, in SVG units. The template adds margins for the ticks.
WIDTH, HEIGHT = 400, 230
MOST_TIME_TICKS = 3
AP_STEP = 20
DAY = 86_400
DURATIONS = {
    "1 µs": 1e-6,
    "1 ms": 1e-3,
    "1 s": 1,
    "10 s": 10,
    "1 min": 60,
    "10 min": 600,
    "1 h": 3600,
    "1 day": DAY,
    "1 month": 30 * DAY,
    "1 year": 365 * DAY,
    "10 years": 3650 * DAY,
}


class Point(NamedTuple):
    x: float
    y: float
    note: str


class Chart(NamedTuple):
    title: str
    series: list[tuple[str, list[Point]]]
    x_label: str = ""
    x_ticks: Sequence[tuple[float, str]] = ()
    y_ticks: Sequence[tuple[float, str]] = ()


class Axis(NamedTuple):
    low: float
    high: float

    def share(self, value: float) -> float:
        return float((value - self.low) / (self.high - self.low)) if self.high != self.low else 0.5

    def across(self, value: float) -> float:
        return round(WIDTH * self.share(value), 1)

    def down(self, value: float) -> float:
        return round(HEIGHT * (1 - self.share(value)), 1)

    def quarters(self) -> list[tuple[float, str]]:
        return [(self.down(value), f"{value:g}") for value in np.linspace(self.low, self.high, 5)]


def quality_chart(title: str, timeline: Sequence[Figures], measure: str, group: str = "") -> Chart:
    """One line per scorer. A period with no event of the group has no point."""
    lines = {
        name: [period.get(group, period)["scorers"][scorer][measure] for period in timeline]
        for scorer, name in SCORERS.items()
    }
    lowest = min(value for values in lines.values() for value in values if value is not None)
    x = Axis(0, len(timeline) - 1)
    y = Axis(0, 1) if measure == "mrr" else Axis(min(lowest // AP_STEP * AP_STEP, 80), 100)
    series = []
    for name, values in lines.items():
        points = [
            Point(x.across(at), y.down(value), f"{name}: {value:.3g} from {timeline[at]['start']}")
            for at, value in enumerate(values)
            if value is not None
        ]
        series.append((name, points))
    x_ticks = _time_ticks([period["start"] for period in timeline])
    return Chart(title, series, "timestamp", x_ticks, y.quarters())


def path_chart(moments: Sequence[Figures], paths: Sequence[str]) -> Chart:
    """The moments are evenly many batches apart."""
    x, y = Axis(0, len(moments) - 1), Axis(0, 1)

    def line(path: str) -> list[Point]:
        weights = (moment["weights"][path] for moment in moments)
        return [Point(x.across(at), y.down(weight), "") for at, weight in enumerate(weights)]

    x_ticks = _time_ticks([moment["time"] for moment in moments])
    series = [(path, line(path)) for path in paths]
    return Chart("Meta-path weights over time", series, "timestamp", x_ticks, y.quarters())


def decay_chart(title: str, age_seconds: Array, curves: Mapping[str, Array]) -> Chart:
    ages = np.log(age_seconds)
    x, y = Axis(ages[0], ages[-1]), Axis(0, 1)
    series = [
        (name, [Point(x.across(age), y.down(curve[at]), "") for at, age in enumerate(ages)])
        for name, curve in curves.items()
    ]
    ticks = [(x.across(math.log(seconds)), label) for label, seconds in DURATIONS.items()]
    return Chart(
        title, series, "age", [tick for tick in ticks if 0 <= tick[0] <= WIDTH], y.quarters()
    )


def map_chart(title: str, groups: Sequence[MapGroup]) -> Chart:
    points = np.concatenate([group.points for group in groups])
    x, y = map(Axis, points.min(0), points.max(0))

    def dots(group: MapGroup) -> list[Point]:
        return [
            Point(x.across(first), y.down(second), f"{group.name}: {node}")
            for node, (first, second) in zip(group.ids, group.points, strict=True)
        ]

    return Chart(title, [(group.name, dots(group)) for group in groups])


def _time_ticks(times: Sequence[float | str]) -> list[tuple[float, str]]:
    ticked = np.unique(np.linspace(0, len(times) - 1, MOST_TIME_TICKS).round().astype(int))
    return [(Axis(0, len(times) - 1).across(at), _short_time(times[at])) for at in ticked]


def _short_time(time: float | str) -> str:
    """A date to the minute, so that three fit under a plot."""
    return time[: len("2024-01-31T12:00")].replace("T", " ") if isinstance(time, str) else str(time)
