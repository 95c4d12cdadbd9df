"""Synthetic photos of cotton lint. The grades are made up, and follow no official chart."""

from dataclasses import dataclass

import cv2
import numpy as np

from domain_cbir.demo.noise import smooth_noise


@dataclass(frozen=True)
class Grade:
    lightness: float  # CIELAB L*
    yellowness: float  # CIELAB b*
    specks: float


GRADES = {
    "bright white": Grade(88, 6, 8),
    "dull white": Grade(80, 7, 25),
    "spotted": Grade(83, 11, 20),
    "grey leafy": Grade(72, 8, 70),
    "tinged": Grade(78, 15, 35),
}


def bale_of(grade: Grade, random: np.random.Generator) -> Grade:
    """One bale's own colour and trash, near its grade's."""
    return Grade(
        random.normal(grade.lightness, 1.2),
        random.normal(grade.yellowness, 0.6),
        grade.specks * random.uniform(0.7, 1.3),
    )


def lint_photo(bale: Grade, random: np.random.Generator, side: int = 700) -> np.ndarray:
    """One side of a bale, as square uint8 RGB."""
    folds = 2.2 * smooth_noise(random, side, side / 9) + 1.4 * smooth_noise(random, side, side / 40)
    fibres = np.zeros((side, side), np.uint8)
    for _ in range(side * 2):
        strand = random.uniform(0, side, 2) + np.cumsum(
            random.normal(random.normal(0, 5, 2), 2, (7, 2)), axis=0
        )
        cv2.polylines(fibres, [strand.astype(np.int32)], False, 255, 1, cv2.LINE_AA)
    trash = np.zeros((side, side), np.uint8)
    for _ in range(random.poisson(bale.specks)):
        centre, axes = random.integers(side, size=2).tolist(), random.integers(1, (5, 3)).tolist()
        cv2.ellipse(trash, centre, axes, random.uniform(0, 180), 0, 360, 255, -1, cv2.LINE_AA)
    lightness = (bale.lightness + folds + 4 * (fibres - fibres.mean()) / 255) * (1 - 0.6 * trash / 255)
    yellowness = bale.yellowness + smooth_noise(random, side, side / 12) + 12 * (trash / 255)
    lab = np.dstack([lightness, 0.15 * yellowness, yellowness]).astype(np.float32)
    return np.rint(cv2.cvtColor(lab, cv2.COLOR_Lab2RGB).clip(0, 1) * 255).astype(np.uint8)
