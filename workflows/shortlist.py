"""How much of the exhaustive ranking a shortlist keeps, on series made by perturbing real ones."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from domain_cbir import Collection, Item, Picture, Profile, Ranker
from workflows.timing import seconds_of

SIDE, LEAST_SLICES, K = 128, 19, 10


def measure_shortlist(data: Path, series: int, queries: int) -> tuple[object, ...]:
    """The collection's size, the mean and worst recall@10, and how many times as fast the shortlist is."""
    random = np.random.default_rng(0)
    profile, volumes = _real_volumes(data / "dicom_series")
    made = [
        _vectors(profile, _perturbed(volumes[number % len(volumes)], random))
        for number in range(series + queries)
    ]
    vectors = {key: np.concatenate([one[key] for one in made[queries:]]) for key in profile.extractors}
    starts = np.cumsum([0, *(len(one[profile.terms[0].key]) for one in made[queries:])])
    ranker, asked = Ranker(profile, vectors, starts), made[:queries]
    found = [[ranker.nearest(query, K, exact=exact)[0] for exact in (False, True)] for query in asked]
    recalls = [np.isin(short, whole).mean() for short, whole in found]
    quick = seconds_of(lambda: [ranker.nearest(query, K) for query in asked])
    full = seconds_of(lambda: [ranker.nearest(query, K, exact=True) for query in asked])
    size = f"{starts[-1]:,} slices in {series:,} series"
    return size, queries, f"{np.mean(recalls):.3f}", f"{min(recalls):.1f}", f"{full / quick:.1f}x"


def _real_volumes(folder: Path) -> tuple[Profile, list[list[np.ndarray]]]:
    with TemporaryDirectory() as work:
        collection = Collection.create(Path(work, "series.db"), "medical")
        collection.index(folder)
        stacks = [item for item in collection.items() if item.frames >= LEAST_SLICES]
        profile = Profile.parse(collection.info().features)
    return profile, [list(_pictures(collection, stack)) for stack in stacks]


def _pictures(collection: Collection, item: Item) -> Iterator[np.ndarray]:
    for origin, views in collection.previews(item.origins, SIDE):
        if isinstance(views, str):
            raise RuntimeError(f"{origin.path} {views}")
        yield np.dstack(list(views.values()) * (3 // len(views)))


def _perturbed(volume: list[np.ndarray], random: np.random.Generator) -> Iterator[Picture]:
    """Another patient: turned, scaled and shifted, with a drift along the stack, a gain, and fewer slices."""
    count = random.integers(max(LEAST_SLICES, len(volume) - 8), len(volume) + 1)
    first = random.integers(len(volume) - count + 1)
    warp: np.ndarray = cv2.getRotationMatrix2D(
        (SIDE / 2, SIDE / 2), random.normal(0, 5), random.uniform(0.9, 1.25)
    )
    warp[:, 2] += random.normal(0, 3, 2)
    gain = random.uniform(0.85, 1.15)
    for picture in volume[first : first + count]:
        warp[:, 2] += random.normal(0, 0.5, 2)
        yield Picture(cv2.convertScaleAbs(cv2.warpAffine(picture, warp, (SIDE, SIDE)), alpha=gain))


def _vectors(profile: Profile, pictures: Iterator[Picture]) -> dict[str, np.ndarray]:
    frames = list(pictures)
    return {key: np.stack([term.extract(one) for one in frames]) for key, term in profile.extractors.items()}
