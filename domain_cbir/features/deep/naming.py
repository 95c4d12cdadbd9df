"""How a model is named in a profile, whose text otherwise ignores case and spaces and splits at , and :"""

import os
import re
from collections.abc import Iterable
from urllib.parse import unquote

from domain_cbir.errors import CbirError

DEFAULT_MODEL = "facebook/dinov2-small"
_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)


def shielded(text: str, names: Iterable[str], settings: Iterable[str]) -> str:
    """`text` with each model percent-encoded. One without quotes runs up to the next setting or feature."""
    end = rf"\s*(?::\s*(?:{'|'.join(settings)})\s*=|,[\s,]*(?:{'|'.join(names)})\s*(?:[,:]|$)|[\s,]*$)"
    model = rf':\s*model\s*=\s*(?:"((?:[^"]|"")*)"|(.*?)(?={end}))'

    def encode(match: re.Match[str]) -> str:
        name = match[2] if match[1] is None else match[1].replace('""', '"')
        return ":model=" + "".join(f"%{byte:02x}" for byte in name.encode(errors="surrogateescape"))

    return re.sub(model, encode, text, flags=re.IGNORECASE | re.DOTALL)


def unshielded(text: str) -> str:
    return unquote(text, errors="surrogateescape")


def spelled(model: str) -> str:
    """The form that `shielded` reads back whatever follows it."""
    return model if re.fullmatch(r"[\w./-]+", model) else '"' + model.replace('"', '""') + '"'


def settled(model: str) -> str:
    """A folder's absolute path, so that it holds from any working directory; or else a hub id."""
    path = os.path.expanduser(model)
    if os.path.isdir(path) or os.path.isabs(path):
        return os.path.abspath(path)
    if not _HUB_ID.fullmatch(model):
        raise CbirError(
            f"The model {model!r} is neither a folder nor a hub id such as {DEFAULT_MODEL}. Check the name."
        )
    return model
