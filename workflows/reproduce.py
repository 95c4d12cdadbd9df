"""The published experiments, on the real sets: `python -m workflows.reproduce [METHOD]...`."""

from pathlib import Path
from typing import Annotated

import typer

from workflows.common.running import WorkFolder, run, working_in
from workflows.inputs.sets import DataFolder
from workflows.papers import method1, method2, method3, method4, method5
from workflows.papers.study import Study

METHODS = {
    1: method1.reproduce,
    2: method2.reproduce,
    3: method3.reproduce,
    4: method4.reproduce,
    5: method5.reproduce,
}


def main(
    data: DataFolder,
    methods: Annotated[list[int] | None, typer.Argument(help="Their numbers; by default, all.")] = None,
    seeds: Annotated[int, typer.Option(min=1, help="Repeats of each search, seeded from 0.")] = 3,
    effort: Annotated[float, typer.Option(min=0, max=1, help="A share of each size, for a trial run.")] = 1.0,
    out: Annotated[Path, typer.Option(file_okay=False, help="A folder for pages.")] = Path("demo"),
    work: WorkFolder = None,
) -> None:
    """Run each experiment with its published optimizer, fitness and size, and test its finding."""
    if unknown := set(methods or ()) - set(METHODS):
        raise typer.BadParameter(f"there is no method {min(unknown)}. Choose from {list(METHODS)}")
    with working_in(work) as folder:
        for number in methods or METHODS:
            print(f"## Method {number}\n", flush=True)
            METHODS[number](Study(data, folder, out, seeds, effort))


if __name__ == "__main__":
    run(main)
