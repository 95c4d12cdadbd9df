"""Chooses the calibration that a photo is read with."""

from bisect import bisect_right
from dataclasses import replace

from domain_cbir.domains.base import Domain
from domain_cbir.errors import UnusableFile
from domain_cbir.sources import Source, digest_of
from domain_cbir.store.database import Store


class Rig:
    """`chosen` is a calibration that the user named."""

    def __init__(self, store: Store, domain: Domain, chosen: int | None = None) -> None:
        self._calibrations, self._samples, self._domain = store.calibrations, store.samples, domain
        self._dates, self._chosen = store.calibrations.dates(), store.calibrations.or_none(chosen)

    def tagged(self, source: Source) -> Source:
        """The source with the calibration that it was indexed with, or else that of its date."""
        if not self._dates:
            return source
        try:
            data = source.read()
        except UnusableFile:
            return replace(source, calibration=self._calibrations.get(self._dates[-1][1]))  # reading says why
        if calibration := self._chosen or self._calibrations.recorded(digest_of(data)):
            return replace(source, calibration=calibration)
        taken = self._domain.time_taken(data) or self._samples.first_dated(digest_of(data))
        return replace(source, calibration=self._calibrations.get(in_force(self._dates, taken)))


def in_force(dates: list[tuple[str, int]], taken: str) -> int:
    """Of these rising dates with their ids, the one that holds at a time. With no time, the newest.

    That is the last before it, except that a day's first holds from midnight: samples may come first.
    """
    if not taken:
        return dates[-1][1]
    dates = list(dict(dates).items())  # of two with one date, the later holds
    passed = bisect_right(dates, taken, key=lambda entry: entry[0])
    before, after = dates[max(passed - 1, 0)], dates[min(passed, len(dates) - 1)]
    return after[1] if before[0][:10] != taken[:10] == after[0][:10] else before[1]
