"""What scans add to the command line: `pacs`, `lesions`, and the options that name either."""

import shlex
from collections import defaultdict
from collections.abc import Callable, Generator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, cast

import typer

from domain_cbir.cli import terminal
from domain_cbir.cli.extension import Command, Commands
from domain_cbir.cli.index import label_counts, show_indexed
from domain_cbir.cli.options import Db, Encoding, Json, Verbose
from domain_cbir.cli.terminal import counted, note, say
from domain_cbir.domains.medical.lesions.commands import lesions
from domain_cbir.domains.medical.pacs.address import Resource, is_in_pacs, series_path
from domain_cbir.errors import CbirError
from domain_cbir.results import ITEMS, IndexReport, Info, Item, LabelReport, Result, Results

if TYPE_CHECKING:
    from domain_cbir.domain import Domain
    from domain_cbir.domains.medical.collection import MedicalCollection
    from domain_cbir.domains.medical.lesions.records import (
        MedicalIndexReport,
        MedicalInfo,
        MedicalLabelReport,
    )
    from domain_cbir.watching.loop import Update

_ADDRESS = "`https://HOST/PATH` or `dicom://AE_TITLE@HOST:PORT`; by default, `DOMAIN_CBIR_PACS`."
PacsAddress = Annotated[str | None, typer.Option("--pacs", metavar="ADDRESS", help=_ADDRESS)]
Studies = Annotated[list[str] | None, typer.Option(metavar="UID", help="A study in the PACS. It repeats.")]
Series = Annotated[list[str] | None, typer.Option(metavar="UID", help="A series in the PACS. It repeats.")]
Accessions = Annotated[
    list[str] | None, typer.Option(metavar="NUMBER", help="An accession number in the PACS. It repeats.")
]
Modality = Annotated[
    str | None, typer.Option(metavar="CT|MR", help="What the files are, where they are not DICOM.")
]


def pacs(
    db: Db,
    address: Annotated[str | None, typer.Argument(metavar="ADDRESS", help=_ADDRESS)] = None,
    study: Studies = None,
    series: Series = None,
    accession: Accessions = None,
    modality: Annotated[list[str] | None, typer.Option(metavar="CT|MR", help="By default, both.")] = None,
    since: Annotated[
        str | None, typer.Option(metavar="DATE", help="The first study date: 2024-03-31.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="DATE", help="The last study date.")] = None,
    features: Annotated[str | None, typer.Option(metavar="LIST", help="As for `index`.")] = None,
    prune: Annotated[bool, typer.Option("--prune", help="Remove what the PACS no longer has.")] = False,
    refetch: Annotated[bool, typer.Option("--refetch", help="Also fetch what is indexed already.")] = False,
    readmit: Annotated[
        bool, typer.Option("--readmit", help="Take in instances that `forget` erased.")
    ] = False,
    ae_title: Annotated[
        str | None, typer.Option(metavar="TITLE", help="Our AE title; by default, DOMAIN_CBIR.")
    ] = None,
    move_port: Annotated[
        int | None, typer.Option(metavar="PORT", help="Use C-MOVE to this port, in place of C-GET.")
    ] = None,
    ca_file: Annotated[Path | None, typer.Option(metavar="FILE", help="Certificates to trust.")] = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="By default, 60.")] = None,
    workers: Annotated[int | None, typer.Option(min=1, help="Processes that decode.")] = None,
    verbose: Verbose = False,
    json: Json = False,
) -> None:
    """Add or refresh the CT and MR series of a PACS. Only what is new is fetched, and no copy is kept.

    Credentials: `DOMAIN_CBIR_PACS_USER` and `DOMAIN_CBIR_PACS_PASSWORD`, or `DOMAIN_CBIR_PACS_TOKEN`.

    Example: `domain-cbir pacs scans.db https://pacs.example.org/dicom-web --since 2024-01-01`
    """
    from domain_cbir.domains.medical.collection import MedicalCollection

    collection = MedicalCollection.at(db, "medical")
    with terminal.progress_bar() as progress:
        report = collection.pacs(
            address,
            study=study or (),
            series=series or (),
            accession=accession or (),
            modality=modality or (),
            since=since,
            until=until,
            features=features,
            prune=prune,
            refetch=refetch,
            readmit=readmit,
            ae_title=ae_title,
            move_port=move_port,
            ca_file=ca_file,
            timeout=timeout,
            workers=workers,
            progress=progress,
        )
    if json:
        terminal.print_json(report)
        return
    if report.missing:
        advice = "It lists nothing at all, so they stay." if prune else "They stay until --prune."
        note(f"Missing from the PACS: {counted(len(report.missing), 'instance')}. {advice}", style="yellow")
        terminal.note_list(report.missing, every=verbose)
    show_indexed(replace(report, missing=[]), COMMANDS, verbose=verbose)
    if report.added:
        _note_variables(collection, address)


class MedicalCommands(Commands):
    panels: ClassVar = {"Fill a collection": [pacs, lesions]}

    def index(self, run: Callable[..., IndexReport], *, modality: Modality = None) -> IndexReport:
        return run(modality=modality)

    def watch(
        self,
        run: Callable[..., "Generator[Update]"],
        *,
        modality: Annotated[
            str | None,
            typer.Option(metavar="CT|MR", help="What to take from a PACS, or what NIfTI files are."),
        ] = None,
        since: Annotated[str | None, typer.Option(metavar="DATE", help="A PACS's first study date.")] = None,
        ae_title: Annotated[str | None, typer.Option(metavar="TITLE", help="As for `pacs`.")] = None,
        move_port: Annotated[int | None, typer.Option(metavar="PORT", help="As for `pacs`.")] = None,
        ca_file: Annotated[Path | None, typer.Option(metavar="FILE", help="As for `pacs`.")] = None,
        timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="As for `pacs`.")] = None,
    ) -> "Generator[Update]":
        options = {"modality": modality, "since": since, "ae_title": ae_title, "move_port": move_port}
        given = options | {"ca_file": ca_file, "timeout": timeout}
        return run(**{name: value for name, value in given.items() if value is not None})

    def lines_about(self, update: "Update") -> list[str]:
        from domain_cbir.domains.medical.updates import MedicalUpdate

        if not isinstance(update, MedicalUpdate):
            return []
        counts = {
            "Lesions: {:,} marked.": update.lesions,
            "Labelled on arrival: {:,}.": len(update.labelled_on_arrival),
        }
        lines = [line.format(count) for line, count in counts.items() if count]
        return [*lines, *update.lesion_notes, *update.label_notes]

    def query(
        self,
        collection: "MedicalCollection",
        search: Callable[..., Results],
        paths: list[str],
        *,
        study: Studies = None,
        series: Series = None,
        accession: Accessions = None,
        patient: Annotated[
            int | None,
            typer.Option(min=1, metavar="N", help="Which of the patients who share that number or UID."),
        ] = None,
        pacs: PacsAddress = None,
        lesion: Annotated[
            str | None, typer.Option(metavar="ID", help="Search with this stored lesion.")
        ] = None,
        lesions: Annotated[
            Path | None, typer.Option(metavar="FILE", help="Search with each row of this sheet of boxes.")
        ] = None,
        encoding: Encoding = None,
        unmarked: Annotated[
            bool, typer.Option("--unmarked", help="Look for the box in the scans' pixels, not among lesions.")
        ] = False,
        modality: Modality = None,
    ) -> Results:
        search = partial(search, corpus=ITEMS if unmarked else None, modality=modality)
        if pacs:
            collection.client.credentials.name(pacs)  # for the pictures of hits too
        if study or series or accession:
            cases = collection.pacs_paths(
                pacs, study=study or (), series=series or (), accession=accession or ()
            )
            paths = [*paths, *cases]
        if lesion is not None or lesions:
            stored = (
                int(lesion) if lesion and lesion.isdecimal() else lesion
            )  # or one of several collections'
            return search(paths or None, lesion=stored, lesions=lesions, encoding=encoding)
        if not paths:
            choices = "--study, --series, --accession, --lesion or --lesions"
            raise typer.BadParameter(f"give a PATH, or {choices}.", param_hint="PATH")
        results = search(paths)
        if patient is None:
            _require_one_patient(collection, results, paths)
        else:
            results[:] = _chosen_patient(collection, results, paths, patient)
        return results

    def corpus(
        self,
        *,
        lesions: Annotated[bool, typer.Option("--lesions", help="For the lesions, not whole scans.")] = False,
    ) -> str:
        return "lesions" if lesions else ITEMS

    def serve(
        self,
        run: Command,
        *,
        viewer: Annotated[
            str | None,
            typer.Option(metavar="URL", help="Your DICOM viewer, with {study_uid} in its address."),
        ] = None,
        pacs: Annotated[
            str | None, typer.Option(metavar="ADDRESS", help="Let users search with any case of this PACS.")
        ] = None,
        keep_uploads: Annotated[
            Path | None,
            typer.Option(
                metavar="FOLDER", help="Let curators add uploads. Their files, with names, stay here."
            ),
        ] = None,
    ) -> None:
        run(viewer=viewer, pacs=pacs, keep_uploads=keep_uploads)

    def place_of(self, item: Item) -> str:
        if is_in_pacs(item.paths[0]):  # three UIDs would fill two lines, and --series takes this one
            return f"PACS series {Resource.parse(item.paths[0]).series}"
        return super().place_of(item)

    def note_labels(self, report: LabelReport) -> None:
        for sentence in cast("MedicalLabelReport", report).notes:
            note(sentence, style="yellow")
        if withheld := cast("MedicalLabelReport", report).withheld:
            note(
                f"Text was not stored for {counted(len(withheld), 'item')}, as it could not be checked for "
                "the patient's name. Bring the files or the PACS within reach, and run this again.",
                style="yellow",
            )
            terminal.note_list((f"item {item}: {why}" for item, why in withheld.items()), every=False)
        if report.ignored_columns:
            note(
                f"Columns not stored: {', '.join(report.ignored_columns)}. "
                "Any may identify a patient. To store one that does not, add --keep COLUMN.",
                style="yellow",
            )

    def show_own_counts(self, report: IndexReport | LabelReport, *, verbose: bool) -> None:
        counts = cast("MedicalIndexReport | MedicalLabelReport", report)
        if isinstance(counts, IndexReport) and counts.lesion_notes:
            note("About lesions:", style="yellow")
            terminal.note_list(counts.lesion_notes, every=verbose, most=10)
        if isinstance(counts, IndexReport):
            for sentence in counts.label_notes:
                note(sentence, style="yellow")
            if counts.labelled_on_arrival:
                say(f"Earlier label files reached {counted(len(counts.labelled_on_arrival), 'new item')}.")
        elif counts.waiting:
            say(f"Waiting: {counted(counts.waiting, 'row')}, to be applied when the series arrive.")
        if counts.lesions:
            new = f", of which {counts.new_lesions:,} new" if isinstance(counts, LabelReport) else ""
            say(f"Lesions: {counts.lesions:,} marked{new}.")

    def own_info(self, info: Info) -> dict[str, str]:
        own = cast("MedicalInfo", info)
        if not own.lesion_features:
            return {}
        proposed = f", and {own.proposed_lesions:,} proposed" if own.proposed_lesions else ""
        return {
            "lesions": f"{own.lesions:,}{proposed}",
            " labels": label_counts(own.lesion_labels),
            " features": own.lesion_features,
            " profile": own.lesion_profile or "",
        }


COMMANDS = MedicalCommands()


def _note_variables(collection: "MedicalCollection", address: str | None) -> None:
    credentials = collection.client.credentials
    if variables := credentials.variables_lacking(credentials.name(address)):
        note("For other commands to fetch pictures from this PACS, set:")
        note(f"  export {' '.join(f'{key}={shlex.quote(value)}' for key, value in variables.items())}")


def _require_one_patient(collection: "MedicalCollection", results: Results, paths: list[str]) -> None:
    """Raise, listing the patients, if several share the number or UID of a case among `paths`."""
    if len({one.query.group for one in results}) < 2:
        return
    for case in map(Resource.parse, filter(is_in_pacs, paths)):
        if len(patients := _patients_of(collection, case, results)) > 1:
            _list_patients(patients, collection.domain)
            raise CbirError(
                f"These {len(patients)} patients share {_identifier(case)}, so it is not one case. "
                "Ask for it alone, and choose one with --patient N."
            )


def _chosen_patient(
    collection: "MedicalCollection", results: Results, paths: list[str], number: int
) -> list[Result]:
    """Return the results of one of a case's patients, who count from 1."""
    if len(paths) > 1 or not is_in_pacs(paths[0]):
        raise CbirError(
            "--patient chooses within one case of a PACS. Give one --accession, --study or --series."
        )
    patients = _patients_of(collection, Resource.parse(paths[0]), results)
    if number > len(patients):
        raise CbirError(
            f"There is no patient {number}, as that case has {len(patients)}. Leave out --patient."
        )
    return patients[number - 1]


def _patients_of(collection: "MedicalCollection", case: Resource, results: Results) -> list[list[Result]]:
    """Divide a case's results by patient, in an order that does not depend on the PACS's."""
    series = {str(place) for place in collection.client.series_at(case)}
    patients = defaultdict(list)
    for result in sorted(results, key=lambda one: (one.query.paths[0], one.query.group or "")):
        if series_path(result.query.paths[0]) in series:
            patients[result.query.group].append(result)
    return list(patients.values())


def _list_patients(patients: list[list[Result]], domain: "Domain") -> None:
    for number, results in enumerate(patients, start=1):
        note(f"Patient {number}", style="bold")
        for query in (result.query for result in results):
            study = f"study {Resource.parse(query.paths[0]).study}"
            facts = (
                domain.caption(query.meta),
                query.meta.get("study_description"),
                counted(query.frames, "slice"),
            )
            note(f"  {', '.join(filter(None, (*facts, study)))}")


def _identifier(case: Resource) -> str:
    return (
        f"the accession number {case.accession}" if case.accession else f"the UID {case.series or case.study}"
    )
