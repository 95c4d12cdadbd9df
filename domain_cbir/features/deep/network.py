"""Runs a pretrained network with torch, on a GPU where there is one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel
from transformers.utils import logging

from domain_cbir.features.deep.files import Unloadable


class Network:
    def __init__(self, folder: Path) -> None:
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self._model = _load(folder).to(self.device).eval()

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        """The last hidden states."""
        # A GPU's shortened floats would make vectors differ with the machine that made them.
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            output = self._model(pixel_values=torch.from_numpy(inputs).to(self.device))
            return output.last_hidden_state.cpu().numpy()


def _load(folder: Path) -> Any:
    with _quiet():
        model, report = AutoModel.from_pretrained(
            folder,
            local_files_only=True,
            trust_remote_code=False,
            use_safetensors=True,
            dtype=torch.float32,
            output_loading_info=True,
        )
    # Transformers fills what is absent with random numbers. The pooler alone is never used.
    if absent := [name for name in report["missing_keys"] if not name.startswith("pooler.")]:
        raise Unloadable(f"its weights lack {min(absent)}, which its config needs. Fetch or save it again")
    return getattr(model, "vision_model", model)  # such as CLIP, which has a text half too


@contextmanager
def _quiet() -> Iterator[None]:
    """Loading draws a progress bar, and reports the classifier that goes unused."""
    level, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if bars:
            logging.enable_progress_bar()
