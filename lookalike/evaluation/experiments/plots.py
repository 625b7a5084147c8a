"""Draws the charts of the HTML reports. Each public function returns a PNG as a `data:` URL."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import ScalarFormatter

Series = Mapping[str, Mapping[Any, float]]
"""By legend label, the value at each x coordinate or category."""

FIGURE_SIZE_INCHES = 4.8, 3.3
DPI = 160
COLOR_COUNT = 10  # The length of Matplotlib's color cycle. Lines that share a color differ in style.
LINE_STYLES = ("-", "--", ":")
BAR_GROUP_HEIGHT = 0.8  # As a fraction of the distance between categories.


def plot_lines(series: Series, title: str, x_label: str, y_label: str, log_x: bool = False) -> str:
    """Draw a line for each of `series`. With `log_x`, the x axis is logarithmic and has a tick at each data point."""
    axes = _create_axes(title, x_label, y_label)
    for index, (label, points) in enumerate(series.items()):
        x_values, y_values = zip(*sorted(points.items()), strict=True)
        line_style = LINE_STYLES[index // COLOR_COUNT % len(LINE_STYLES)]
        axes.plot(x_values, y_values, line_style, marker="o", markersize=3, label=_escape_text(label))
    if log_x:
        axes.set_xscale("log")
        axes.set_xticks(sorted({x for points in series.values() for x in points}))
        axes.xaxis.set_major_formatter(ScalarFormatter())
        axes.minorticks_off()
    if len(series) > 1:
        _add_legend(axes)
    return _render_data_url(axes)


def plot_bars(series: Series, title: str, x_label: str) -> str:
    """Draw a group of horizontal bars for each category, with one bar for each of `series`."""
    axes = _create_axes(title, x_label, "")
    categories = list(dict.fromkeys(category for values in series.values() for category in values))
    bar_height = BAR_GROUP_HEIGHT / len(series)
    for index, (label, values) in enumerate(series.items()):
        offset = bar_height * (index + 0.5) - BAR_GROUP_HEIGHT / 2
        positions = [categories.index(category) + offset for category in values]
        axes.barh(positions, list(values.values()), bar_height, label=_escape_text(label))
    axes.set_yticks(range(len(categories)), list(map(_escape_text, categories)), fontsize=7)
    axes.invert_yaxis()
    _add_legend(axes)
    return _render_data_url(axes)


def plot_histogram(values: Sequence[float], title: str, x_label: str, y_label: str) -> str:
    """Draw the distribution of `values`, which lie between 0 and 1."""
    axes = _create_axes(title, x_label, y_label)
    axes.hist(values, bins=20, range=(0, 1), rwidth=0.9)
    axes.locator_params("y", integer=True)
    return _render_data_url(axes)


def _create_axes(title: str, x_label: str, y_label: str) -> Axes:
    axes = Figure(figsize=FIGURE_SIZE_INCHES, layout="constrained").subplots()
    axes.set_title(_escape_text(title), fontsize=10)
    axes.set(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return axes


def _add_legend(axes: Axes) -> None:
    axes.legend(fontsize=7, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


def _escape_text(text: str) -> str:
    """Escape `$` in `text`, which would start a formula, and replace invalid UTF-8, which Matplotlib cannot draw."""
    return text.encode(errors="replace").decode().replace("$", r"\$")


def _render_data_url(axes: Axes) -> str:
    buffer = io.BytesIO()
    axes.figure.figure.savefig(buffer, format="png", dpi=DPI)
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()
