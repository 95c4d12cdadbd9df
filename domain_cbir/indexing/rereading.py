"""Measures indexed frames anew from their files, and stores nothing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from domain_cbir.domains.base import Domain
from domain_cbir.errors import CbirError
from domain_cbir.indexing.pool import read_all
from domain_cbir.indexing.reading import Extractor, Reader
from domain_cbir.results import Origin, Progress
from domain_cbir.sources import Source


def reread(
    domain: Domain, origins: Sequence[Origin], extractors: Sequence[Extractor], progress: Progress
) -> Iterator[tuple[int, dict[str, np.ndarray]]]:
    """Each frame's place in `origins`, with its values by extractor."""
    places = defaultdict(list)
    for place, origin in enumerate(origins):
        places[Source(origin.file, origin.member, calibration=origin.calibration)].append(place)
    reader = Reader(domain, b"", tuple(extractors))  # the key only hashes groups, which are not wanted
    for done, (source, content) in enumerate(read_all(reader, places), start=1):
        if isinstance(content, str) or content.problem or content.digest != origins[places[source][0]].digest:
            raise CbirError(
                f"These features must be read from the images, but {source.path} is missing or has changed. "
                "Connect its drive, or index its folder again with --prune."
            )
        progress("Reading files", done, len(places))
        for place in places[source]:
            yield place, content.frames[origins[place].number].vectors
