"""Stores a calibration, so that a collection's photos are either all calibrated or none is."""

from dataclasses import replace

from domain_cbir.domains.base import Domain
from domain_cbir.errors import CbirError
from domain_cbir.indexing.lock import one_run_at_a_time
from domain_cbir.indexing.pool import read_all
from domain_cbir.indexing.reading import Reader
from domain_cbir.results import Progress
from domain_cbir.rigs import Calibration
from domain_cbir.store.database import Store
from domain_cbir.store.profiles import DEFAULT


def add_calibration(
    store: Store, domain: Domain, calibration: Calibration, adopt: bool, progress: Progress
) -> Calibration:
    """With `adopt`, photos that were indexed without any are measured again with it: all, or none."""
    with one_run_at_a_time(store, progress), store.writing():
        uncalibrated = store.calibrations.photo_counts().get(None)
        if uncalibrated and not adopt:
            raise CbirError(
                f"{store.path} holds {uncalibrated:,} uncalibrated photos, which cannot be compared with "
                "calibrated ones. If the rig was then as it is in this white reference, add --adopt to "
                "measure them again. If not, adopt a white reference of that time first, or begin a new "
                "collection."
            )
        stored = store.calibrations.add(calibration)
        if uncalibrated:
            _measure_again(store, domain, stored, progress)
    store.drop_stale_cache()
    return stored


def _measure_again(store: Store, domain: Domain, calibration: Calibration, progress: Progress) -> None:
    # Of a photo's copies, one that is there comes last, and so is the one read.
    files = sorted((one for one in store.files if not one.problem), key=lambda one: one.source.exists())
    sources = {one.digest: replace(one.source, calibration=calibration) for one in files}
    reader = Reader(domain, store.settings.secret, tuple(store.profiles.default().extractors.values()))
    outcomes = zip(sources, read_all(reader, sources.values()), strict=True)
    for done, (digest, (source, content)) in enumerate(outcomes, start=1):
        if isinstance(content, str) or content.problem or content.digest != digest:
            raise CbirError(
                f"Nothing was calibrated, because {source.path} is missing or has changed. Connect its "
                "drive, or index its folder with --prune; then run this again."
            )
        store.calibrations.assign(digest, calibration.id)
        store.vectors.add(content)
        progress("Measuring again", done, len(sources))
    store.profiles.activate(DEFAULT)  # whatever was tuned, was tuned on other colours
    store.settings.new_revision()
