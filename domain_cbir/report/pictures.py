"""Pictures as data URIs, so that a page is one file."""

import base64
import io

import numpy as np
from PIL import Image

from domain_cbir.results import BlockMap

_HEAT_COLOURS = (255, 255, 255), (150, 195, 230), (8, 48, 107)
_HEAT_SIDE = 350  # a quarter of the block frame, on which the edges of blocks of 4n pixels fall exactly


def data_uri(picture: np.ndarray, *, lossless: bool = False) -> str:
    """`picture` is uint8, grey or RGB."""
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "WEBP", quality=85, lossless=lossless)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"


def heat_map(blocks: BlockMap, most: float) -> str:
    """The blocks in their places, from white at 0 to deep blue at `most`."""
    block_at = np.searchsorted(blocks.edges, (np.arange(_HEAT_SIDE) + 0.5) / _HEAT_SIDE) - 1
    return _coloured(np.array(blocks.values)[np.ix_(block_at, block_at)] / (most or 1))


def heat_scale() -> str:
    return _coloured(np.linspace(0, 1, 128)[None])


def _coloured(shares: np.ndarray) -> str:
    channels = [np.interp(shares, (0, 0.5, 1), stops) for stops in zip(*_HEAT_COLOURS, strict=True)]
    return data_uri(np.rint(np.dstack(channels)).astype(np.uint8), lossless=True)
