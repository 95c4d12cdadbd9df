"""Gives items what a label file, or their folders, say of them."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace

from domain_cbir.domains.base import Domain
from domain_cbir.labels.finding import Finder, Found
from domain_cbir.labels.names import folded
from domain_cbir.labels.table import LabelTable, Row, shown_key
from domain_cbir.results import LabelReport, Unmatched
from domain_cbir.store.database import Store
from domain_cbir.store.records import Assignment

_Claims = list[tuple[int, Row]]  # on one item: how specific each row is, and the row


def apply_table(store: Store, domain: Domain, table: LabelTable) -> LabelReport:
    """Rows that match nothing, or that contradict each other, are reported and not applied."""
    finder = Finder(store, domain, table.path.parent)
    found: dict[str, Found] = {key: finder.find(table.key, key) for key in {row.key for row in table.rows}}
    problems = {row.number: found[row.key].problem for row in table.rows if not found[row.key].items}
    claims: dict[int, _Claims] = defaultdict(list)
    for row in table.rows:
        for item in found[row.key].items:
            claims[item].append((found[row.key].specific, row))
    for rivals in claims.values():
        problems |= _contradictions(rivals)
    assignments = {
        item: _merged(sound)
        for item, rivals in claims.items()
        if (sound := [claim for claim in rivals if claim[1].number not in problems])
    }
    _assign(store, domain, assignments)
    unmatched = table.broken + [
        Unmatched(row.number, shown_key(domain, table.key, row.key), problems[row.number])
        for row in table.rows
        if row.number in problems
    ]
    unmatched.sort(key=lambda one: one.row)
    return LabelReport(len(table.rows) - len(problems), len(assignments), unmatched, table.ignored_columns)


def label_from_folders(store: Store, domain: Domain, ids: Collection[int]) -> None:
    assignments = {}
    for item in store.items.get(ids):
        first = item.origins[0]
        folder = os.path.dirname(first.member or "") or os.path.dirname(first.file)
        name = os.path.basename(folder).encode(errors="replace").decode()
        assignments[item.id or 0] = Assignment(name or None)
    _assign(store, domain, assignments)


def _contradictions(claims: _Claims) -> dict[int, str]:
    problems: dict[int, str] = {}
    for what in ("label", "group"):
        said: dict[int, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for specific, row in claims:
            if value := getattr(row.says, what):
                said[specific][folded(value)].append(row.number)
        for first, *others in (list(values.values()) for values in said.values() if len(values) > 1):
            reason = f"it gives an item another {what} than row {{}} does"
            problems |= dict.fromkeys(first, reason.format(others[0][0]))
            problems |= {number: reason.format(first[0]) for rows in others for number in rows}
    return problems


def _merged(claims: _Claims) -> Assignment:
    """Other columns may differ from slice to slice; the first of the most specific rows speaks for all."""
    merged = Assignment()
    for _, row in sorted(claims, key=lambda claim: (claim[0], -claim[1].number)):
        says = row.says
        merged = Assignment(says.label or merged.label, says.group or merged.group, merged.meta | says.meta)
    return merged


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
                label=new.label and labels[folded(new.label)],
                group=new.group and domain.stored_group(groups[folded(new.group)], secret),
            )
            for item, new in assignments.items()
        }
    )


def _one_spelling(staying: Iterable[str | None], arriving: Iterable[str | None]) -> dict[str, str]:
    """`Glioma` and `glioma` are one label. The collection's spelling stays; else the commonest wins."""
    counts = Counter(filter(None, arriving))
    rising = sorted(counts, key=lambda name: (counts[name], name))
    return {folded(name): name for name in (*rising, *set(filter(None, staying)))}
