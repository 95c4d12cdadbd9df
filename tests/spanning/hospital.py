"""Synthetic scans, in three collections and again in one that holds everything."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

from domain_cbir import Collection, Span, as_json
from tests.builders import write_labels, write_scan

ANATOMIES = "ct_chest", "ct_head", "ct_abdomen"
NAMES = "north", "south", "east"
PATIENTS = 24


@dataclass
class Hospital:
    folder: Path
    whole: Collection
    parts: list[Collection]

    @classmethod
    def at(cls, folder):
        """Patient n is in collection n // 8. Four have a later scan in the second, and P5 is in two."""
        rows = []
        for number in range(PATIENTS):
            anatomy, patient = ANATOMIES[number % 3], f"P{number}"
            places = {"first": NAMES[number // 8]} | ({"later": "south"} if number < 4 else {})
            for series, name in places.items():
                files = write_scan(
                    folder / name / f"{patient}-{series}", patient, anatomy, series, 1 + number % 3
                )
                rows.append((files[0], anatomy, f"finding{number % 2}"))
        sheet = write_labels(folder / "labels.csv", "path,label,report", rows)
        roots = {name: [folder / name] for name in NAMES}
        roots["east"].append(folder / "north" / "P5-first")
        collections = [Collection.create(folder / f"{name}.db", "medical") for name in ("whole", *NAMES)]
        for collection, paths in zip(
            collections, [[folder / name for name in NAMES], *roots.values()], strict=True
        ):
            collection.index(paths, labels=sheet, keep="report", workers=1)
        write_scan(folder / "new", "P1", "ct_head", "new", 3)
        return cls(folder, collections[0], collections[1:])

    @property
    def paths(self):
        return [one.path for one in self.parts]

    def span(self, **options):
        return Span(self.paths, **options)

    def copied(self, folder):
        """Return one whose collections a test may change."""
        whole, *parts = (
            Collection.open(one.backup(folder / one.path.name)) for one in (self.whole, *self.parts)
        )
        return Hospital(self.folder, whole, parts)


@cache
def shared_hospital(session_folder):
    return Hospital.at(session_folder / "hospital")


def anonymous(results):
    """What results say, with each id replaced by its example's file and box, and groups numbered."""

    def plain(result):
        hits = [*result.hits, *result.untuned_voters, *result.other_examples]
        hits += [pair.hit for case in result.cases for pair in case.pairs]
        names = {hit.example_id: (hit.paths[0], hit.place and hit.place.box) for hit in hits}
        names = {as_json(key): name for key, name in names.items()}
        groups = {}

        def walked(value, key=None):
            if isinstance(value, dict):
                return {
                    name: walked(one, name)
                    for name, one in value.items()
                    if name not in ("collection", "notice")
                }
            if key == "others":
                return len(value)
            if isinstance(value, list):
                return [walked(one, key) for one in value]
            if key in ("id", "lesion"):
                return value is not None
            if key == "group":
                return groups.setdefault(value, len(groups))
            return names[value] if key in ("voter_ids", "examples") else value

        return walked(as_json(result))

    return list(map(plain, results))
