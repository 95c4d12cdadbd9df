"""`items` and `info`: what a collection holds."""

from rich.filesize import decimal

from domain_cbir.cli import terminal
from domain_cbir.cli.options import Conditions, Db, Json, open_collection, parsed_where
from domain_cbir.cli.terminal import counted, say

_LABELS_SHOWN = 30


def items(db: Db, where: Conditions = None, json: Json = False) -> None:
    """List the items.

    Example: `domain-cbir items scans.db --where modality=CT --json`
    """
    conditions = parsed_where(where)
    collection = open_collection(db)
    found = collection.items(where=conditions)
    if json:
        terminal.print_json(found)
        return
    rows = (
        (
            one.id,
            one.label,
            one.group,
            one.frames,
            collection.domain.caption(one.meta),
            terminal.place_of(one),
        )
        for one in found
    )
    if found:
        terminal.print_table(
            ("id", "label", "group", "frames", "what", "files"), rows, right=("id", "frames")
        )
    terminal.note(counted(len(found), "item"))


def info(db: Db, json: Json = False) -> None:
    """Summarise a collection.

    Example: `domain-cbir info scans.db`
    """
    summary = open_collection(db).info()
    if json:
        terminal.print_json(summary)
        return
    commonest = sorted(summary.labels.items(), key=lambda entry: -entry[1])
    labels = [f"{label} ({count:,})" for label, count in commonest[:_LABELS_SHOWN]]
    labels += [f"{len(commonest) - _LABELS_SHOWN:,} more"] if len(commonest) > _LABELS_SHOWN else []
    missing = f", of which {summary.missing_files:,} missing" if summary.missing_files else ""
    lines = {
        "file": f"{terminal.short(summary.path)} ({decimal(summary.bytes)}, format {summary.format})",
        "domain": summary.domain,
        "items": f"{summary.items:,}, of which {summary.unlabelled:,} unlabelled",
        "frames": f"{summary.frames:,} in {counted(summary.files, 'file')}{missing}",
        "groups": f"{summary.groups:,}",
        "labels": ", ".join(labels) or "none",
        "meta": ", ".join(summary.meta_keys) or "none",
        "features": summary.features,
        "profile": summary.profile,
    }
    for name, value in lines.items():
        say(f"{name:<9} {value}")
    if summary.unfinished:
        say("A run of `index` has not ended. If it was stopped, run it again.", style="yellow")
