"""Line charts as inline SVG."""

import io
from collections.abc import Mapping, Sequence

import matplotlib
from markupsafe import Markup
from matplotlib.figure import Figure

from domain_cbir.report.pages import COLOURS

Line = tuple[Sequence[float], Sequence[float]]
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "domain-cbir", "text.parse_math": False, "font.size": 10}


def line_chart(
    lines: Mapping[str, Line],
    across: str,
    up: str,
    *,
    level: tuple[str, float] | None = None,
    unit: bool = True,
    order: Sequence[str] = (),
) -> Markup:
    """`level` is a named horizontal line to compare with. `unit` fixes the vertical axis at 0..1.

    Colours follow the `order` of names, so that a line has the same one in several charts.
    """
    names = list(dict.fromkeys([*order, *lines]))
    with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
        figure = Figure(figsize=(5.4, 3.5), layout="constrained")
        axes = figure.subplots()
        for name, line in lines.items():
            axes.plot(*line, label=name, color=COLOURS[names.index(name) % len(COLOURS)], linewidth=1.8)
        if level:
            axes.axhline(level[1], label=level[0], color="#777777", linestyle="--", linewidth=1)
        axes.set(xlabel=across, ylabel=up, ylim=(0, 1.02) if unit else None)
        axes.margins(x=0)
        axes.grid(color="#e6e6e6")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
        file = io.StringIO()
        figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = file.getvalue()
    return Markup(svg[svg.index("<svg") :])  # matplotlib has escaped the text in it
