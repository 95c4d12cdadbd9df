"""Pictures for people, read again from the source files: the collection holds no pixels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from domain_cbir.domains.base import Domain
from domain_cbir.errors import UnusableFile
from domain_cbir.features.picture import Picture
from domain_cbir.indexing.reading import quiet_decoders
from domain_cbir.results import Origin
from domain_cbir.sources import Source

Preview = dict[str, np.ndarray] | str  # uint8 pictures by the name of the view, or why there are none


def previews(domain: Domain, origins: Iterable[Origin], side: int) -> Iterator[tuple[Origin, Preview]]:
    by_file = defaultdict(list)
    for origin in dict.fromkeys(origins):
        by_file[Source(origin.file, origin.member), origin.digest].append(origin)
    for (source, digest), frames in by_file.items():
        try:
            data = source.read_unchanged(digest)
            with quiet_decoders():
                pictures = domain.previews(data, [origin.number for origin in frames], side)
            for origin in frames:
                yield (
                    origin,
                    {
                        name: domain.calibrated(Picture(view), data, origin.calibration).rgb
                        for name, view in pictures[origin.number].items()
                    },
                )
        except UnusableFile as error:
            yield from dict.fromkeys(frames, str(error)).items()
