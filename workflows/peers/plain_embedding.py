"""DINOv2-small as its documentation runs it: transformers and PyTorch in float32, on every slice."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
import torch
from PIL import Image
from transformers import AutoModel
from transformers.utils import logging

_MODEL, _SIDE, _BATCH = "facebook/dinov2-small", 224, 8
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_SOFT_TISSUE = -160, 240


def embed(files: Sequence[Path]) -> np.ndarray:
    """The class token and the mean patch token of each DICOM file. Nothing is stored."""
    vectors = []
    for first in range(0, len(files), _BATCH):
        grey = np.stack([_picture(file) for file in files[first : first + _BATCH]])
        pixels = torch.tensor((grey[..., None] - _MEAN) / _DEVIATION, dtype=torch.float32)
        with torch.inference_mode():
            states = _model()(pixel_values=pixels.permute(0, 3, 1, 2)).last_hidden_state
        vectors.append(torch.hstack([states[:, 0], states[:, 1:].mean(1)]).numpy())
    return np.concatenate(vectors)


@cache
def _model() -> Any:
    logging.disable_progress_bar()
    return AutoModel.from_pretrained(_MODEL, local_files_only=True).eval()


def _picture(file: Path) -> np.ndarray:
    dataset = pydicom.dcmread(file)
    values = pydicom.pixels.apply_modality_lut(dataset.pixel_array, dataset).astype(np.float32)
    black, white = _SOFT_TISSUE if dataset.Modality == "CT" else (0, values.max())
    fitted = Image.fromarray((values - black) / (white - black)).resize((_SIDE, _SIDE))
    return np.asarray(fitted).clip(0, 1)
