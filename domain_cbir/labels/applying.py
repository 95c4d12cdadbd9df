"""Gives items what a label file, or their folders, say of them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from domain_cbir.domains.base import Domain
from domain_cbir.errors import CbirError
from domain_cbir.labels.faults import check_table, checked_rows
from domain_cbir.labels.matching.claims import settle
from domain_cbir.labels.matching.finding import Finder, Found
from domain_cbir.labels.names import as_typed, clears, composed, first_few
from domain_cbir.labels.schemes import stored_scheme
from domain_cbir.labels.table import LabelTable, Row
from domain_cbir.results import LabelReport
from domain_cbir.store.database import Store
from domain_cbir.store.records import Assignment


def apply_table(store: Store, domain: Domain, table: LabelTable) -> LabelReport:
    """Rows that match nothing, or that contradict each other, are reported and not applied."""
    check_table(store, table)
    finder = Finder.of_items(store, domain, table)
    named: dict[Found, list[Row]] = defaultdict(list)
    problems, footers = {}, 0
    for row in checked_rows(table):
        found = finder.find(row)
        if found.items:
            named[found].append(row)
        elif row.may_be_footer:
            footers += 1
        else:
            problems[row.number] = row.problem or found.problem
    assignments, refused = settle(named)
    problems |= refused
    _assign(store, domain, assignments)
    unmatched = [row.unmatched(problems[row.number]) for row in table.rows if row.number in problems]
    matched = len(table.rows) - footers - len(unmatched)
    read_as_empty = sum(row.read_as_empty for row in table.rows)
    return LabelReport(matched, len(assignments), unmatched, table.ignored_columns, read_as_empty)


def label_from_folders(
    store: Store, domain: Domain, ids: Collection[int], refiled: Collection[int]
) -> list[int]:
    """Label those that have none, or are `refiled`, so that a correction outlasts the next run.

    Returns the items left as they were, as their files or copies lie in folders of different names.
    """
    wanted = {
        item for item, label, _ in store.items.given() if item in ids and (not label or item in refiled)
    }
    folders = defaultdict(set)
    for item, _, source in store.items.places():
        if item in wanted and not source.is_remote:
            folders[item].add(composed(source.folder_name.encode(errors="replace").decode()).strip())
    assignments = {
        item: Assignment(min(names) or None)
        for item, names in folders.items()
        if len(set(map(as_typed, names))) == 1
    }
    _check_folder_names(store, assignments)
    _assign(store, domain, assignments)
    return sorted(folders.keys() - assignments.keys())


def _assign(store: Store, domain: Domain, assignments: dict[int, Assignment]) -> None:
    secret, nothing = store.settings.secret, Assignment()
    rows = [(assignments.get(item, nothing), label, group) for item, label, group in store.items.given()]
    labels = _one_spelling(
        (label for new, label, _ in rows if not new.label), (new.label for new, _, _ in rows)
    )
    groups = _one_spelling(
        (group for new, _, group in rows if not new.group), (new.group for new, _, _ in rows)
    )
    store.items.assign(
        {
            item: replace(
                new,
                label="" if clears(new.label) else new.label and labels[as_typed(new.label)],
                group=""
                if clears(new.group)
                else new.group and domain.stored_group(groups[as_typed(new.group)], secret),
                meta={key: "" if clears(value) else value for key, value in new.meta.items()},
            )
            for item, new in assignments.items()
        }
    )


def _check_folder_names(store: Store, assignments: dict[int, Assignment]) -> None:
    if not (scheme := stored_scheme(store)):
        return
    names = {one.label for one in assignments.values() if one.label}
    if unknown := sorted(name for name in names if not scheme.grade_of(name)):
        raise CbirError(
            f"No item was added or changed, because of these folders' names: {first_few(unknown)} "
            f"cannot be a grade of {scheme.described}. Rename the folders, and index again."
        )


def _one_spelling(staying: Iterable[str | None], arriving: Iterable[str | None]) -> dict[str, str]:
    """`Glioma` and `glioma` are one label. The collection's spelling stays; else the commonest wins."""
    counts = Counter(filter(None, arriving))
    rising = sorted(counts, key=lambda name: (counts[name], name))
    return {as_typed(name): name for name in (*rising, *sorted(set(filter(None, staying))))}
