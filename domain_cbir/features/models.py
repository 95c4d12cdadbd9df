"""How a pretrained model is named in a profile, and where its files are."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote

from domain_cbir.errors import CbirError

DEFAULT_MODEL = "facebook/dinov2-small"
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)
CONFIG, PREPROCESSING, PROCESSOR = "config.json", "preprocessor_config.json", "processor_config.json"
WEIGHTS, _SHARDS = "model.safetensors", "model.safetensors.index.json"


def shielded(text: str, names: Iterable[str], settings: Iterable[str]) -> str:
    """Percent-encode each model in a profile's text, which ignores case and spaces and splits at , and :

    A model without quotes runs up to the next of `settings` or `names`.
    """
    if not re.search(r":\s*model\s*=", text, re.IGNORECASE):
        return text  # and `names`, for which every domain is asked, stay unread
    end = rf"\s*(?::\s*(?:{'|'.join(settings)})\s*=|,[\s,]*(?:{'|'.join(names)})\s*(?:[,:]|$)|[\s,]*$)"
    model = rf':\s*model\s*=\s*(?:"((?:[^"]|"")*)"|(.*?)(?={end}))'

    def encode(match: re.Match[str]) -> str:
        name = match[2] if match[1] is None else match[1].replace('""', '"')
        return ":model=" + "".join(f"%{byte:02x}" for byte in name.encode(errors="surrogateescape"))

    return re.sub(model, encode, text, flags=re.IGNORECASE | re.DOTALL)


def unshielded(text: str) -> str:
    """Decode a model that `shielded` encoded."""
    return unquote(text, errors="surrogateescape")


def spelled(model: str) -> str:
    """Write a model so that `shielded` reads it back, whatever follows it."""
    return model if re.fullmatch(r"[\w./-]+", model) else '"' + model.replace('"', '""') + '"'


def settled(model: str) -> str:
    """Return a folder's absolute path, which holds from any working directory, or else a hub id."""
    path = os.path.expanduser(model)
    if os.path.isdir(path) or os.path.isabs(path):
        return os.path.abspath(path)
    if not _HUB_ID.fullmatch(model):
        raise CbirError(
            f"The model {model!r} is neither a folder nor a hub id such as {DEFAULT_MODEL}. Check the name."
        )
    return model


class Unloadable(Exception):
    """Why a model cannot be used, and the next step."""


def files_of(model: str) -> tuple[Path, ...]:
    """Find a model's config, those of its image processor, and then its weights.

    They are in a folder or the hub's cache, and are downloaded only if they are not there.
    """
    folder = Path(model) if os.path.isabs(model) else _from_hub(model)
    if not folder.is_dir():
        raise Unloadable("there is no such folder. Check the path, or connect its drive")
    files = _needed(folder)
    if absent := [file.name for file in files if not file.is_file()]:
        raise Unloadable(
            f"it has no {' and no '.join(absent)}. Name a vision model that transformers saved with its "
            "image processor, as safetensors: other formats can run code, and are never read"
        )
    return files


def hash_of(path: Path) -> bytes:
    """Compute a file's SHA-256."""
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def digest_of(hashes: Iterable[bytes]) -> str:
    """Make one name of the hashes of a model's files, which is the same wherever the model lies."""
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:16]


def _needed(folder: Path) -> tuple[Path, ...]:
    weights = [WEIGHTS]
    if not (folder / WEIGHTS).is_file() and (folder / _SHARDS).is_file():
        weights = sorted(set(json.loads((folder / _SHARDS).read_bytes())["weight_map"].values()))
        if not all(name.endswith(".safetensors") for name in weights):
            weights = [WEIGHTS]
    return tuple(folder / name for name in (CONFIG, *_processor_configs(folder), *weights))


def _processor_configs(folder: Path) -> list[str]:
    """A model that also reads text may keep its image processor's settings among those of its processor."""
    if (folder / PROCESSOR).is_file() and "image_processor" in json.loads((folder / PROCESSOR).read_bytes()):
        return [name for name in (PREPROCESSING, PROCESSOR) if (folder / name).is_file()]
    return [PREPROCESSING]


def _from_hub(model: str) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    config = try_to_load_from_cache(model, CONFIG)
    if isinstance(config, str) and all(file.is_file() for file in _needed(Path(config).parent)):
        return Path(config).parent
    wanted = [CONFIG, PREPROCESSING, PROCESSOR, WEIGHTS, _SHARDS, "model-*.safetensors"]
    try:
        return Path(snapshot_download(model, allow_patterns=wanted))
    except Exception as error:  # the hub, the network and the disk each fail in types of their own
        raise Unloadable(
            f"it is no folder here, and its download failed ({type(error).__name__}). Check the name and "
            "the network, or copy the model to this machine and name its folder"
        ) from error
