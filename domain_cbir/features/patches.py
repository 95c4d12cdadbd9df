"""A pretrained model's vector for each small square of a picture, which tells what lies there."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.features.embedding import Model, load, model_at


class PatchEncoder:
    """Runs the share `depth` of a model's layers. It is best given `batch` tiles at once.

    The last layers describe the whole picture, and tell less of each place in it. A tile is a picture of
    `side` pixels, which the model cuts into `grid` patches each way. That is the model's own size, unless
    another is asked for and the model takes any.
    """

    def __init__(
        self,
        prepare: Callable[[Sequence[np.ndarray]], np.ndarray],
        run: Callable[[np.ndarray], np.ndarray],
        batch: int,
    ) -> None:
        self._prepare, self._run, self.batch = prepare, run, batch
        blank = prepare([np.zeros((8, 8, 3), np.uint8)])
        self.side, self.grid = int(max(blank.shape[2:])), int(run(blank).shape[1])

    def __call__(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        """Encode grey uint8 squares of one size, a whole number of tiles wide.

        The result is float16 (pictures, rows, columns, width).
        """
        across = len(pictures[0]) // self.side
        tiles = [
            tile for one in pictures for band in np.vsplit(one, across) for tile in np.hsplit(band, across)
        ]
        patches = self.of_tiles(tiles)
        _, rows, columns, width = patches.shape
        joined = patches.reshape(len(pictures), across, across, rows, columns, width).swapaxes(2, 3)
        return joined.reshape(len(pictures), across * rows, across * columns, width).astype(np.float16)

    def of_tiles(self, tiles: Sequence[np.ndarray]) -> np.ndarray:
        """Encode grey uint8 pictures, each stretched over one tile, as (tiles, rows, columns, width)."""
        coloured = [np.dstack([tile] * 3) for tile in tiles]
        batches = (coloured[first : first + self.batch] for first in range(0, len(tiles), self.batch))
        try:
            return np.concatenate([self._run(self._prepare(one)) for one in batches])
        except (RuntimeError, MemoryError) as error:
            raise CbirError(
                f"The model failed while it ran ({type(error).__name__}). Free some memory, or set "
                "CUDA_VISIBLE_DEVICES= to keep off the GPU; then run this again."
            ) from error


def patch_encoder(
    model: str, digest: str, size: int, *, depth: float = 2 / 3, side: int | None = None
) -> PatchEncoder:
    """Return the encoder for the settings of an `embedding` term. It is loaded only once."""
    whole = load(model, digest, size)  # which finds torch, and checks that the model is unchanged
    return _loaded(model_at(model), whole.digest, whole.batch, depth, side)


@lru_cache(maxsize=2)
def _loaded(model: Model, digest: str, batch: int, depth: float, side: int | None) -> PatchEncoder:
    if digest == model.quick_digest:
        quick = model.quick_network(depth, side)
        return PatchEncoder(quick.prepare, quick.patches, batch)
    from domain_cbir.features.network import Network, Processor

    network = Network(model.folder, depth)
    prepare = partial(Processor(model.folder), side=side if network.takes_any_size else None)
    return PatchEncoder(prepare, network.patches, batch)
