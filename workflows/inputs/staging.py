"""Inputs whose truth is known, for the figures of cotton grading. They share no code with the product."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

_BELT, _COTTON = "1", "2"
_FINE = 4  # trash is drawn this much larger, then reduced, so that its edges are soft


def light_of(photo: Path) -> np.ndarray:
    levels = np.asarray(Image.open(photo).convert("RGB"), np.float32) / 255
    return np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)


def save_under_bad_lamp(light: np.ndarray, path: Path) -> None:
    """15% dimmer, with a cast that takes 8% of the green and 18% of the blue, and 30% less in the corners."""
    down, across = np.ogrid[-1 : 1 : 1j * light.shape[0], -1 : 1 : 1j * light.shape[1]]
    lit = light * 0.85 * np.array([1, 0.92, 0.82]) * (1 - 0.15 * (down**2 + across**2))[..., None]
    levels = np.where(lit <= 0.0031308, 12.92 * lit, 1.055 * lit ** (1 / 2.4) - 0.055)
    Image.fromarray(np.rint(255 * levels).astype(np.uint8)).save(path, compress_level=1)


def save_lint_with_trash(random: np.random.Generator, path: Path) -> tuple[float, int]:
    """Synthetic lint, light or dark, with folds and uneven light. Returns its trash area and count."""
    side, count = int(random.choice([600, 1000, 1400])), int(random.integers(20, 150))
    lint = (
        1
        + 0.04 * _noise(random, side, 8)
        + 0.02 * _noise(random, side, 60)
        + 0.015 * _noise(random, side, side // 2)
    )
    folds = np.zeros((side, side), np.float32)
    for ends in random.integers(side, size=(4, 2, 2)).tolist():
        cv2.line(folds, ends[0], ends[1], 0.4, side // 60)
    lint *= (1 - cv2.GaussianBlur(folds, (0, 0), side / 90)) * np.linspace(0.85, 1, side)
    drawn = np.zeros((side * _FINE,) * 2, np.uint8)
    for cell in random.choice(20 * 20, count, replace=False):  # one to a cell, so that none touch
        centre = (np.array(divmod(cell, 20)) + random.uniform(0.3, 0.7, 2)) * len(drawn) / 20
        axes = random.uniform(0.002, (0.01, 0.005)) * len(drawn)
        cv2.ellipse(drawn, (centre.tolist(), (2 * axes).tolist(), random.uniform(0, 180)), 255, -1)
    cover = cv2.resize(drawn, (side, side), interpolation=cv2.INTER_AREA)[..., None] / 255
    leaf = random.uniform(0.6, 1.1) * np.array([0.6, 0.48, 0.36])
    rgb = lint[..., None] * random.uniform(120, 220) * np.array([1, 0.97, 0.9]) * (1 - cover * (1 - leaf))
    if lens := random.choice([0, 0.0008]) * side:  # half of them are a little soft
        rgb = cv2.GaussianBlur(rgb**2.2, (0, 0), lens) ** (1 / 2.2)
    Image.fromarray(rgb.clip(0, 255).astype(np.uint8)).save(path, quality=92)
    return float(100 * cover.mean()), count


def contaminated_blocks(polygons: Path, across: int) -> np.ndarray:
    """Whether any of a YOLO file's polygons, other than those of belt and cotton, reaches into each block."""
    mask = np.zeros((across * 32,) * 2, np.uint8)
    for kind, *numbers in map(str.split, polygons.read_text().splitlines()):
        if kind not in (_BELT, _COTTON):
            cv2.fillPoly(mask, [(np.array(numbers, float).reshape(-1, 2) * len(mask)).astype(np.int32)], 1)
    return np.asarray(mask.reshape(across, 32, across, 32).any(axis=(1, 3)))


def _noise(random: np.random.Generator, side: int, across: int) -> np.ndarray:
    return cv2.resize(random.standard_normal((across, across)), (side, side), interpolation=cv2.INTER_CUBIC)
