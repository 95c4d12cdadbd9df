"""The forms in which users' names for things are compared."""

import re
import unicodedata


def folded(text: str) -> str:
    """Without letter case, and with one spelling of each accent: macOS and Windows use different ones."""
    return unicodedata.normalize("NFC", text).casefold()


def meta_key(header: str) -> str:
    """`Lot ID` becomes `lot_id`."""
    return "_".join(folded(header).split())


def bare(header: str) -> str:
    """`Series-Instance UID` becomes `seriesinstanceuid`."""
    return re.sub(r"[\W_]", "", folded(header))


def as_typed(name: str) -> str:
    """A label or an ID without what the keyboard decides: letter case, full-width forms, runs of spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def composed(text: str) -> str:
    """The form that is stored."""
    return unicodedata.normalize("NFC", text)
