"""Pictures to vectors by a pretrained model, which is loaded once and checked against its digest."""

import json
import os
from collections.abc import Sequence
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.features.deep import naming
from domain_cbir.features.deep.arrays import Preprocessing, pooled
from domain_cbir.features.deep.files import Unloadable, digest_of, files_of

_BATCH = {"cpu": 8, "cuda": 32}


class Encoder:
    """`size` is the length of its vectors, and `batch` how many pictures to give it at once."""

    def __init__(self, files: tuple[Path, ...]) -> None:
        from domain_cbir.features.deep.network import Network

        config, preprocessing = (json.loads(file.read_bytes()) for file in files[:2])
        if "transformers_weights" in config:  # they would escape the digest
            raise Unloadable("its config names other weights. Save it again with `save_pretrained`")
        self.digest = digest_of(files)
        self._network = Network(files[0].parent)
        self._prepare = Preprocessing.of(preprocessing)
        self.batch = _BATCH[self._network.device]
        # A trial finds a model that is no image encoder now, and not in the middle of a run.
        probe = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
        first, second = self._encode([probe, probe])
        if not np.allclose(first, second, atol=1e-4):
            raise Unloadable("it gives one picture different vectors, or no numbers. Choose another model")
        self.size = len(first)

    def __call__(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        """uint8 RGB pictures as float32 (pictures, size)."""
        try:
            return self._encode(pictures)
        except (RuntimeError, MemoryError) as error:
            raise CbirError(
                f"The model failed while it ran ({_brief(error)}). Free some memory, or set "
                "CUDA_VISIBLE_DEVICES= to keep off the GPU; then run this again."
            ) from error

    def _encode(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        return pooled(self._network(self._prepare(pictures)))


def embedding(
    rgb: np.ndarray, *, model: str = naming.DEFAULT_MODEL, digest: str = "", size: int = 0
) -> np.ndarray:
    """One picture's vector. `digest` and `size` are the model's: see `identity`."""
    return load(model, digest, size)([rgb])[0]


def identity(model: str) -> dict[str, str | int]:
    """The settings that tie a term to this model as it is now, and spare later commands from loading it."""
    encoder = load(model)
    return {"digest": encoder.digest, "size": encoder.size}


def load(model: str, digest: str = "", size: int = 0) -> Encoder:
    """The model of a hub id or an absolute path. With a `digest`, it must still be that one."""
    if not all(map(find_spec, ("torch", "transformers"))):
        raise CbirError(
            "The feature embedding needs torch and transformers to read new images. "
            "Install them with: pip install 'domain-cbir[deep]' (in a clone, pip install '.[deep]')"
        )
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        files = files_of(model)
        encoder = _loaded(files, tuple((stat.st_size, stat.st_ctime_ns) for stat in map(os.stat, files)))
    except Unloadable as error:
        raise CbirError(f"The model {model} cannot be loaded: {error}.") from error
    except Exception as error:  # torch, transformers and safetensors report a bad file with many types
        raise CbirError(
            f"The model {model} cannot be loaded ({_brief(error)}). Check that its files are whole, and "
            "that it is an image encoder built into transformers: a model's own code is never run."
        ) from error
    if digest and (digest, size) != (encoder.digest, encoder.size):
        term = "embedding" + ("" if model == naming.DEFAULT_MODEL else f":model={naming.spelled(model)}")
        raise CbirError(
            f"The model {model} has changed: its digest is {encoder.digest}, and the features were made "
            f"with {digest}. Put the old model back, or embed every file anew with "
            f"`index --features default,{term}`."
        )
    return encoder


@lru_cache(maxsize=2)
def _loaded(files: tuple[Path, ...], stamps: object) -> Encoder:
    """`stamps` make a long-lived process notice a file that was replaced."""
    return Encoder(files)


def _brief(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:160]}"
