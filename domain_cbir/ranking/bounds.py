"""Lower bounds on the distances of frames, by which an exact search need not read most of them."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

import numpy as np

from domain_cbir.features.profile import Term
from domain_cbir.ranking import sketches
from domain_cbir.ranking.measure import Measure

Vectors = Mapping[str, np.ndarray]  # by `Term.key`, each (frames, values)
# Gives, by a name that says all it depends on, the matrix that a function makes of every frame's vectors.
Derive = Callable[[str, Callable[[Vectors], np.ndarray]], np.ndarray]
# Gives the array of this name, building it only if it has not been kept.
Remember = Callable[[str, Callable[[], np.ndarray]], np.ndarray]
_Bounder = Callable[[np.ndarray, np.ndarray], None]  # adds each row's bound from one frame's values

FEWEST_TO_SKETCH = 20_000  # frames. A scan of fewer takes about a millisecond


class Bounds:
    """Bounds the distance by these weighted terms, of which those of the `features` can be derived from.

    Blocks are bounded by their pools, and other long vectors by sketches. The rest are compared in full.
    """

    def __init__(
        self,
        weighted: Sequence[tuple[Term, Measure]],
        vectors: Vectors,
        features: Sequence[Term],
        derive: Derive,
        remember: Remember,
    ) -> None:
        self._weighted, self._vectors, self._features = weighted, vectors, features
        self._derive, self._remember = derive, remember
        self._count = len(vectors[features[0].key])

    @cached_property
    def cost(self) -> float:
        """The bytes that the bounds of all frames read, as a share of what their distances read."""
        bounding = whole = 0
        for term, measure in self._weighted:
            values = self._vectors[term.key][0]
            whole += values.nbytes
            if measure.distance == "blocks":
                bounding += 4 * values.size // len(measure.weights)
            else:
                bounding += sketches.WIDTH if self._is_sketched(term, measure) else values.nbytes
        return bounding / whole

    def of_frames(self, query: Vectors, frame: int) -> np.ndarray:
        """Return a bound on each frame's distance from one frame of the query."""
        bounds = np.zeros(self._count, np.float32)
        for (term, _), add_bounds in zip(self._weighted, self._bounders, strict=True):
            add_bounds(bounds, query[term.key][frame : frame + 1])
        return bounds

    @cached_property
    def _bounders(self) -> list[_Bounder]:
        return [self._bounder(term, measure) for term, measure in self._weighted]

    def _is_sketched(self, term: Term, measure: Measure) -> bool:
        is_long = self._vectors[term.key][0].nbytes > sketches.WIDTH
        can_be = term in self._features and measure.distance in sketches.DISTANCES
        return is_long and can_be and self._count >= FEWEST_TO_SKETCH

    def _bounder(self, term: Term, measure: Measure) -> _Bounder:
        if not measure.weights.any():  # a grid that was fitted to it would serve no other profile
            return lambda out, frame: None
        matrix, title = self._vectors[term.key], f"{term.key} {term.parts}"
        if self._is_sketched(term, measure):
            # The grid is fitted again each time that the frames have become four times as many.
            title = f"{title} {measure.distance} {self._count.bit_length() // 2}"
            grid = self._remember(f"grid {title}", partial(sketches.fitted_grid, measure, matrix))
            codes = self._derive(
                f"sketches {term.key} {measure.distance} {hashlib.sha256(grid.tobytes()).hexdigest()}",
                lambda frames: sketches.codes_of(grid, measure, frames[term.key]),
            )
            return sketches.bounder(grid, measure, codes)
        rows = np.arange(self._count)
        if measure.distance != "blocks":
            return lambda out, frame: measure.add_to(out[:, None], matrix, rows, frame)
        pools = self._derive(f"pools {title}", lambda frames: measure.pooled(frames[term.key], term.parts))
        of_pools = measure.of_pools(pools.shape[1])
        return lambda out, frame: of_pools.add_to(
            out[:, None], pools, rows, measure.pooled(frame, term.parts)
        )
