"""Runs a pretrained network and its image processor, with torch on a GPU where there is one."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

# Some releases export this at the top only where torchvision is installed.
from transformers.models.auto.image_processing_auto import AutoImageProcessor
from transformers.utils import logging

from domain_cbir.features.adapters import extra_tokens, pooled, stretched, unit
from domain_cbir.features.models import Unloadable

_LOCAL = {"local_files_only": True, "trust_remote_code": False}


class Processor:
    """A model's own image processor, less its crop: each picture is stretched to the size that it gives."""

    def __init__(self, folder: Path) -> None:
        with _quiet():
            # Pillow, so that vectors do not differ with whether torchvision is installed.
            self._processor = AutoImageProcessor.from_pretrained(folder, backend="pil", **_LOCAL)
        shape = self._process([np.zeros((224, 224, 3), np.uint8)]).shape
        if len(shape) != 4 or shape[0] != 1:
            raise Unloadable("its processor cuts a picture into pieces. Choose a model of one input size")
        self._size = shape[3], shape[2]
        self._resample = getattr(self._processor, "resample", None)
        self._processor.do_resize = self._processor.do_center_crop = False

    def __call__(self, pictures: Sequence[np.ndarray], side: int | None = None) -> np.ndarray:
        """Prepare uint8 RGB pictures of any size, as float32 (pictures, 3, rows, columns).

        `side` replaces the size that the processor gives.
        """
        return self._process(stretched(pictures, (side, side) if side else self._size, self._resample))

    def _process(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        output = self._processor([Image.fromarray(one) for one in pictures], return_tensors="np")
        return np.ascontiguousarray(output["pixel_values"], np.float32)


class Network:
    """A model's weights, loaded. Its methods take what a `Processor` gives, and return one row a picture.

    Of a plain transformer, only the share `depth` of the layers is loaded and run.
    """

    def __init__(self, folder: Path, depth: float = 1) -> None:
        self.device = device()
        model, absent = _load(folder, depth)
        # Transformers fills what is absent with random numbers. A classifier is often saved with no pooler.
        if needed := [name for name in absent if not name.startswith("pooler.")]:
            raise Unloadable(
                f"its weights lack {min(needed)}, which its config needs. Fetch or save it again"
            )
        self._model, self._has_pooler = model.to(self.device).eval(), not absent

    @property
    def takes_any_size(self) -> bool:
        """Whether it is known to fit its position codes to a picture of another size than its own."""
        return self._model.config.model_type.startswith(("dinov2", "dinov3"))

    def embeddings(self, inputs: np.ndarray) -> np.ndarray:
        """Compute the model's own embeddings, at length 1, or pool its tokens if it has none."""
        if hasattr(self._model, "get_image_features"):  # such as CLIP and SigLIP, which have a text half too
            return _flat(self._run(self._model.get_image_features, inputs).pooler_output)
        output = self._run(self._model, inputs)
        if "image_embeds" in output:  # an image half that was saved with its projection
            return _flat(output.image_embeds)
        states = output.last_hidden_state.cpu().numpy()
        is_image_half = self._model.config.model_type.endswith("_vision_model")
        if self._has_pooler and "pooler_output" in output and (is_image_half or not extra_tokens(states)):
            return _flat(output.pooler_output)
        return pooled(states)

    def pooled_states(self, inputs: np.ndarray) -> np.ndarray:
        """Pool the last hidden states, whatever head the model has."""
        output = self._run(getattr(self._model, "vision_model", self._model), inputs)
        return pooled(output.last_hidden_state.cpu().numpy())

    def patches(self, inputs: np.ndarray) -> np.ndarray:
        """Return the last hidden state of each patch, as (pictures, rows, columns, width)."""
        output = self._run(getattr(self._model, "vision_model", self._model), inputs)
        states = output.last_hidden_state.cpu().numpy()
        if states.ndim == 4:
            return states.transpose(0, 2, 3, 1)
        side = math.isqrt(states.shape[1])
        return states[:, extra_tokens(states) :].reshape(len(states), side, side, -1)

    def _run(self, function: Any, inputs: np.ndarray) -> Any:
        # A GPU's shortened floats would make vectors differ with the machine that made them.
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            return function(pixel_values=torch.from_numpy(inputs).to(self.device))


def device() -> str:
    """Name where networks run on this machine."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def _flat(embeddings: Any) -> np.ndarray:
    if not torch.is_tensor(embeddings) or embeddings[0].squeeze().ndim != 1:
        raise Unloadable("it gives no single vector for a picture. Choose an image encoder")
    return unit(embeddings.flatten(1).cpu().numpy())


def _load(folder: Path, depth: float) -> tuple[Any, list[str]]:
    """The model, and the names of the weights that its files lack."""
    with _quiet():
        config = transformers.AutoConfig.from_pretrained(folder, **_LOCAL)
        vision = getattr(config, "vision_config", config)
        if depth < 1 and "num_hidden_layers" in vars(vision):  # a model in stages has no such setting
            vision.num_hidden_layers = math.ceil(depth * vision.num_hidden_layers)
        # `AutoModel` would leave the projection out.
        projected = [
            name for name in config.architectures or [] if name.endswith("VisionModelWithProjection")
        ]
        model, report = getattr(transformers, projected[0] if projected else "AutoModel").from_pretrained(
            folder,
            config=config,
            use_safetensors=True,
            dtype=torch.float32,
            output_loading_info=True,
            **_LOCAL,
        )
    return model, list(report["missing_keys"])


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
