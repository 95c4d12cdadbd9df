"""Figures as Markdown, ready for the docs."""

from collections.abc import Iterable, Sequence


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Each row appears as soon as it is measured."""
    print(f"| {' | '.join(headers)} |\n|{'---|' * len(headers)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()


def with_interval(value: float, interval: tuple[float, float] | None, sign: str = "") -> str:
    bounds = f" ({interval[0]:{sign}.3f} to {interval[1]:{sign}.3f})" if interval else ""
    return f"{value:{sign}.3f}{bounds}"
