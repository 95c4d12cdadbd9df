"""Pictures as data URIs, so that a page is one file."""

import base64
import io

import cv2
import numpy as np
from PIL import Image

from domain_cbir.results import BlockMap

_HEAT_SIDE = 350  # a quarter of the block frame, on which the edges of blocks of 4n pixels fall exactly


def data_uri(picture: np.ndarray, *, lossless: bool = False) -> str:
    """`picture` is uint8, grey or RGB."""
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "WEBP", quality=85, lossless=lossless)
    return f"data:image/webp;base64,{base64.b64encode(file.getvalue()).decode()}"


def heat_map(blocks: BlockMap, most: float) -> str:
    """The blocks in their places, from black at 0 to pale yellow at `most`."""
    block_at = np.searchsorted(blocks.edges, (np.arange(_HEAT_SIDE) + 0.5) / _HEAT_SIDE) - 1
    return _coloured(np.array(blocks.distances)[np.ix_(block_at, block_at)] / (most or 1))


def heat_scale() -> str:
    return _coloured(np.linspace(0, 1, 128)[None])


def _coloured(shares: np.ndarray) -> str:
    levels = np.rint(shares.clip(0, 1) * 255).astype(np.uint8)
    return data_uri(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1], lossless=True)
