"""The feature `embedding`: pictures to vectors by a pretrained model, which is loaded once and checked."""

import json
import os
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import numpy as np

from domain_cbir.errors import CbirError
from domain_cbir.features.feature import WholeNumber
from domain_cbir.features.models import (
    DEFAULT_MODEL,
    PREPROCESSING,
    PROCESSOR,
    WEIGHTS,
    Unloadable,
    digest_of,
    files_of,
    hash_of,
    spelled,
    unshielded,
)

if TYPE_CHECKING:
    from domain_cbir.features.adapters import Preprocessing
    from domain_cbir.features.network import Network
    from domain_cbir.features.quick_network import QuickNetwork

_BATCH = {"cpu": 8, "cuda": 32}
# The files of the default model. Which of its layers bear 8 bits was measured on these weights alone.
_HAS_A_QUICK_FORM = "25d6758d37475b3b"
_INSTALL = "pip install 'domain-cbir[deep]' (in a clone, pip install '.[deep]')"


class Encoder:
    """Turns pictures into vectors of length `size`. It is best given `batch` pictures at once."""

    def __init__(
        self,
        prepare: Callable[[Sequence[np.ndarray]], np.ndarray],
        run: Callable[[np.ndarray], np.ndarray],
        digest: str,
        batch: int,
    ) -> None:
        self._prepare, self._run, self.digest, self.batch = prepare, run, digest, batch
        # A trial finds a model that is no image encoder now, and not in the middle of a run.
        probe = np.random.default_rng(0).integers(256, size=(8, 12, 3), dtype=np.uint8)
        first, second = self._encode([probe, probe])
        if not np.allclose(first, second, atol=1e-4):
            raise Unloadable("it gives one picture different vectors, or no numbers. Choose another model")
        self.size, self._trial = len(first), (prepare([probe]), first)

    def matches(self, other: "Encoder") -> bool:
        """Whether the two gave the network the same input in their trials, and kept the same vector."""
        return all(
            ours.shape == theirs.shape and np.allclose(ours, theirs, atol=1e-5)
            for ours, theirs in zip(self._trial, other._trial, strict=True)
        )

    def __call__(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        """Encode uint8 RGB pictures as float32 (pictures, size)."""
        try:
            return self._encode(pictures)
        except (RuntimeError, MemoryError) as error:
            raise CbirError(
                f"The model failed while it ran ({_brief(error)}). Free some memory, or set "
                "CUDA_VISIBLE_DEVICES= to keep off the GPU; then run this again."
            ) from error

    def _encode(self, pictures: Sequence[np.ndarray]) -> np.ndarray:
        return self._run(self._prepare(pictures))


class Model:
    """A model's files. Each of its encoders has a digest of its own, so their vectors are never compared."""

    def __init__(self, files: tuple[Path, ...]) -> None:
        if "transformers_weights" in json.loads(files[0].read_bytes()):  # they would escape the digest
            raise Unloadable("its config names other weights. Save it again with `save_pretrained`")
        self.folder, self._hashes = files[0].parent, {file.name: hash_of(file) for file in files}
        self._plain_digest = digest_of(value for name, value in self._hashes.items() if name != PROCESSOR)
        self.quick_digest = None
        if digest_of(self._hashes.values()) == _HAS_A_QUICK_FORM:
            self.quick_digest = digest_of([*self._hashes.values(), b"8 bits"])

    def encoder(self, digest: str, held: Collection[str] = ()) -> Encoder:
        """Return the encoder that made the vectors with this digest, or else the one for new vectors.

        The default model stays in the first form whose digest a collection has `held`. Neither is outdated.
        """
        if self.quick_digest and not digest:
            forms = self.quick_digest, self._plain_digest
            digest = next((one for one in held if one in forms), None) or forms[not _suits_the_quick_form()]
        if digest == self.quick_digest:
            return self._quick
        return self._plain if digest == self._plain_digest else self._own

    @cached_property
    def preprocessing(self) -> "Preprocessing":
        from domain_cbir.features.adapters import Preprocessing

        return Preprocessing.of(json.loads((self.folder / PREPROCESSING).read_bytes()))

    def quick_network(self, depth: float = 1, side: int | None = None) -> "QuickNetwork":
        """Build the quick form of the share `depth` of its layers, for pictures of `side` pixels."""
        if not _are_installed("onnx", "onnxruntime"):
            raise Unloadable(
                f"these vectors were made with onnx and onnxruntime. Install them with: {_INSTALL}"
            )
        from domain_cbir.features.quick_network import QuickNetwork

        return QuickNetwork(self.folder / WEIGHTS, self.preprocessing, depth, side)

    @cached_property
    def _network(self) -> "Network":
        from domain_cbir.features.network import Network

        return Network(self.folder)

    @cached_property
    def _quick(self) -> Encoder:
        """Approximates the plain encoder, in less of a CPU's time."""
        network = self.quick_network()
        return Encoder(network.prepare, network.pooled_states, self.quick_digest or "", network.batch)

    @cached_property
    def _plain(self) -> Encoder:
        """Scales as the settings state, and pools the last states. Stored collections hold such vectors."""
        network = self._network
        return Encoder(self.preprocessing, network.pooled_states, self._plain_digest, _BATCH[network.device])

    @cached_property
    def _own(self) -> Encoder:
        """The model's own processor and embedding. Where the plain encoder equals them, its vectors stay."""
        from domain_cbir.features.network import Processor

        network, digest = self._network, digest_of([*self._hashes.values(), b"own processor and embedding"])
        own = Encoder(Processor(self.folder), network.embeddings, digest, _BATCH[network.device])
        with suppress(Exception):  # a model that the plain encoder cannot run has no such vectors
            if own.matches(self._plain):
                return self._plain
        return own


def model_name(text: str) -> str:
    """Read the setting `model`."""
    if not text:
        raise ValueError(f"give a folder, or a hub id such as {DEFAULT_MODEL}")
    return unshielded(text)


def model_digest(text: str) -> str:
    """Read the setting `digest`."""
    if not re.fullmatch("[0-9a-f]{16}", text):
        raise ValueError("leave it out, and the model's own is taken")
    return text


def embedding(
    rgb: np.ndarray,
    *,
    model: Annotated[str, model_name] = DEFAULT_MODEL,
    digest: Annotated[str, model_digest] = "",
    size: Annotated[int, WholeNumber(1, 1_000_000)] = 0,
) -> np.ndarray:
    """Compute one picture's vector. `digest` and `size` are the model's: see `identity`."""
    return load(model, digest, size)([rgb])[0]


def identity(model: str, held: Collection[str] = ()) -> dict[str, str | int]:
    """Return the settings that tie a term to this model as it is now, so that later it need not load.

    `held` are the digests of the vectors that the collection has already.
    """
    encoder = load(model, held=held)
    return {"digest": encoder.digest, "size": encoder.size}


def load(model: str, digest: str = "", size: int = 0, *, held: Collection[str] = ()) -> Encoder:
    """Load the model of a hub id or an absolute path. With a `digest`, it must still be that model."""
    if not _are_installed("torch", "transformers"):
        raise CbirError(
            "The feature embedding needs torch and transformers to read new images. "
            f"Install them with: {_INSTALL}"
        )
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        encoder = model_at(model).encoder(digest, held)
    except Unloadable as error:
        raise CbirError(f"The model {model} cannot be loaded: {error}.") from error
    except Exception as error:  # torch, transformers and safetensors report a bad file with many types
        raise CbirError(
            f"The model {model} cannot be loaded ({_brief(error)}). Check that its files are whole, and "
            "that it is an image encoder built into transformers: a model's own code is never run."
        ) from error
    if digest and (digest, size) != (encoder.digest, encoder.size):
        term = "embedding" + ("" if model == DEFAULT_MODEL else f":model={spelled(model)}")
        raise CbirError(
            f"The model {model} has changed: its digest is {encoder.digest}, and the features were made "
            f"with {digest}. Put the old model back, or embed every file anew with "
            f"`index --features default,{term}`."
        )
    return encoder


def model_at(model: str) -> Model:
    """Return the model of a hub id or an absolute path, as its files are now. `load` explains its errors."""
    files = files_of(model)
    # Both times: on Windows the second is that of creation, and elsewhere a copy can keep the first.
    return _loaded(
        files, tuple((one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in map(os.stat, files))
    )


@lru_cache(maxsize=2)
def _loaded(files: tuple[Path, ...], stamps: object) -> Model:
    """`stamps` make a long-lived process notice a file that was replaced."""
    return Model(files)


def _suits_the_quick_form() -> bool:
    """Whether this machine can run it, and has no GPU, on which the plain encoder is the quicker."""
    from importlib.metadata import version

    if not _are_installed("onnx", "onnxruntime"):  # which has no build for the newest Python at first
        return False
    if version("torch").endswith("+cpu"):  # asking torch would take longer than a query does
        return True
    from domain_cbir.features.network import device

    return device() == "cpu"


def _are_installed(*packages: str) -> bool:
    return all(map(find_spec, packages))


def _brief(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:160]}"
