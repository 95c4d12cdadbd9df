"""A page of precision curves that needs no other file."""

import html
import io
from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><title>{title}</title>
<style>body {{ font: 16px/1.5 system-ui; margin: 2em }} svg {{ max-width: 100%; height: auto }}</style>
<h1>{title}</h1><p>{note}</p>{chart}</html>
"""


def curves_page(title: str, note: str, curves: Mapping[str, np.ndarray], baseline: str) -> str:
    """Each curve is P@1 onwards. A second chart has their distances from `baseline`, which can be small."""
    figure = Figure(figsize=(12, 4.8), layout="constrained")
    whole, gains = figure.subplots(1, 2)
    for name, curve in curves.items():
        ranks, colour = np.arange(1, len(curve) + 1), "black" if name == baseline else None
        whole.plot(ranks, curve, label=name, color=colour)
        gains.plot(ranks, curve - curves[baseline], color=colour)
    whole.set(xlabel="images returned", ylabel="precision", ylim=(0, 1))
    gains.set(xlabel="images returned", ylabel=f"precision, less that of the {baseline}")
    whole.legend(frameon=False, loc="lower left")
    for axes in (whole, gains):
        axes.grid(color="#e6e6e6")
        axes.margins(x=0)
    file = io.StringIO()
    figure.savefig(file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = file.getvalue()
    return _PAGE.format(title=html.escape(title), note=html.escape(note), chart=svg[svg.index("<svg") :])
