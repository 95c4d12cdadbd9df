"""The peak memory of `domain-cbir tune` on synthetic photos, for `workflows.tuning_speed`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from domain_cbir import CbirError, Collection

LABELS, SIDE = 100, 8
# A process inherits its parent's peak, so a small one stands between this program and the command.
_WATCHER = """
import resource, subprocess, sys
code = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(code)
"""


def synthetic_collection(folder: Path, count: int, features: str) -> Collection:
    """Each label has a colour, and each photo is noise around its label's."""
    random = np.random.default_rng(0)
    colours = random.uniform(40, 215, (min(LABELS, count // 5), 3))
    for number in range(count):
        label = number % len(colours)
        pixels = random.normal(colours[label], 30, (SIDE, SIDE, 3)).clip(0, 255).astype(np.uint8)
        path = folder / "photos" / f"label{label}" / f"{number}.png"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
    collection = Collection.at(folder / "photos.db", "photo")
    collection.index(folder / "photos", label_from_folder=True, features=features)
    collection.activate("default")
    return collection


def peak_of_tuning(collection: Collection, *options: str) -> tuple[int, dict[str, object]]:
    """The largest resident size in bytes, and the run."""
    command = [sys.executable, "-m", "domain_cbir", "tune", str(collection.path), "--json", *options]
    done = subprocess.run([sys.executable, "-c", _WATCHER, *command], capture_output=True, text=True)
    if done.returncode:
        raise CbirError(f"`domain-cbir tune` failed. {done.stderr.strip()}")
    run, peak = done.stdout.rsplit(maxsplit=1)
    return int(peak), json.loads(run)
