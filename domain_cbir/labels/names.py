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
