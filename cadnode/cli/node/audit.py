"""`cadnode audit`: shows, exports and verifies the audit log."""

import json
import sys
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cadnode.cli.common import (
    ConfigOption,
    escape_control_characters,
    get_shell_user,
    open_node_database,
    print_warning,
)
from cadnode.errors import CadnodeError, format_validation_error

if TYPE_CHECKING:
    from cadnode.admin.audit.query import AuditQuery
    from cadnode.store.database import Database

app = typer.Typer()
_TABLE_ROW = "{id:>6}  {time:<25}  {event:<14}  {outcome:<7}  {who:<16}  {what}"
_SUBJECTS = {
    "patient_name": "patient",
    "patient_id": "id",
    "other_patient_ids": "also",
    "accession_number": "accession",
    "study_instance_uid": "study",
    "sop_instance_uid": "instance",
}


class Format(StrEnum):
    """How events are printed."""

    TABLE = "table"
    CSV = "csv"
    JSONL = "jsonl"


@app.callback(invoke_without_command=True)
def show_events(
    context: typer.Context,
    config: ConfigOption = None,
    study: Annotated[str | None, typer.Option(help="A Study Instance UID.")] = None,
    patient: Annotated[str | None, typer.Option(help="A Patient ID, or words of a name.")] = None,
    patient_id: Annotated[str | None, typer.Option(help="Exactly one Patient ID.")] = None,
    accession: Annotated[str | None, typer.Option(help="An accession number.")] = None,
    ae_title: Annotated[str | None, typer.Option(help="The AE title of a caller or a destination.")] = None,
    user: Annotated[str | None, typer.Option(help="A console user.")] = None,
    event: Annotated[str | None, typer.Option(help="Such as received, delivered or viewed.")] = None,
    outcome: Annotated[str | None, typer.Option(help="success, skipped or failure.")] = None,
    since: Annotated[str | None, typer.Option(help="A date or a time.")] = None,
    until: Annotated[str | None, typer.Option(help="A date or a time, inclusive.")] = None,
    zone: Annotated[str, typer.Option(help="The time zone of the filters and rows, such as Europe/Oslo.")] = "UTC",
    names: Annotated[
        bool, typer.Option("--names", help="Include patient identities, as a patient filter does.")
    ] = False,
    visits: Annotated[bool, typer.Option("--visits", help="Print one line for each viewing session.")] = False,
    output: Annotated[Format, typer.Option("--format")] = Format.TABLE,
) -> None:
    """Show the audit events, oldest first."""
    context.obj = config
    if context.invoked_subcommand:
        return
    from pydantic import ValidationError

    from cadnode.admin.audit.export import ExportFormat, build_export_row, generate_export
    from cadnode.admin.audit.period import parse_time_zone
    from cadnode.admin.audit.query import AuditQuery, Search
    from cadnode.admin.audit.records import generate_records
    from cadnode.store import audit

    try:
        query = AuditQuery.model_validate(context.params)
    except ValidationError as error:
        raise CadnodeError(format_validation_error(error)) from error
    if query.is_backwards:
        raise CadnodeError("The period ends before it begins.")
    include_patients = names or query.is_about_patient
    local_zone = parse_time_zone(query.zone)

    with open_node_database(config) as (_, database):
        search = Search(database, query, listings=query.is_about_patient)
        if query.is_about_patient:
            _warn_unless_unique_patient(database, query)
        if include_patients:
            with database.write() as session:
                audit.record(
                    session, audit.Event.EXPORTED, user=get_shell_user(), what="audit log", query=query.audited
                )
        records = generate_records(search, search.iterate_oldest_first(), visits)
        if output is Format.TABLE:
            sys.stdout.writelines(
                _format_table(build_export_row(record, local_zone, include_patients) for record in records)
            )
        else:
            sys.stdout.writelines(generate_export(records, ExportFormat(output), local_zone, include_patients))


@app.command("checkpoint")
def print_checkpoint(context: typer.Context, config: ConfigOption = None) -> None:
    """Print the end of the hash chain, to be kept where the node cannot write."""
    from cadnode.store import audit

    with open_node_database(config or context.obj) as (_, database), database.read() as session:
        print(json.dumps(audit.get_checkpoint(session)._asdict()))


@app.command()
def verify(
    context: typer.Context,
    config: ConfigOption = None,
    file: Annotated[
        Path | None, typer.Option("--checkpoint", help="A saved checkpoint, to detect truncation or rewriting.")
    ] = None,
) -> None:
    """Check the log's hash chain, and name the first altered or missing event."""
    from pydantic import TypeAdapter

    from cadnode.store import audit

    try:
        checkpoint = TypeAdapter(audit.Checkpoint).validate_python(json.loads(file.read_bytes())) if file else None
    except ValueError:
        raise CadnodeError(f"{file} is not what `cadnode audit checkpoint` prints.") from None
    with open_node_database(config or context.obj) as (_, database), database.read() as session:
        print(f"The audit log's chain is intact: {audit.verify(session, checkpoint)} events.")


def _warn_unless_unique_patient(database: "Database", query: "AuditQuery") -> None:
    from cadnode.admin.audit.patients import list_matching_patients

    with database.read() as session:
        patients = list_matching_patients(session, query)
    if not patients:
        print_warning("The node knows no such patient or accession number. This does not mean that nobody looked.")
    if len(patients) > 1:
        print_warning(
            "The search matches several patients, and the events are those of all. Choose one with --patient-id:"
        )
        for patient in patients:
            print_warning(f"  {patient.patient_id or 'no ID'}: {'; '.join(patient.names)}")


def _format_table(rows: Iterator[dict[str, Any]]) -> Iterator[str]:
    yield _TABLE_ROW.format(id="ID", time="TIME", event="EVENT", outcome="OUTCOME", who="WHO", what="WHAT") + "\n"
    for row in rows:
        subjects = [f"{label}={row[name]}" for name, label in _SUBJECTS.items() if row.get(name)]
        text = _TABLE_ROW.format(
            id=row["id"],
            time=row["local_time"],
            event=row["event"],
            outcome=row["outcome"],
            who=row["user_name"] or row["ae_title"] or "",
            what="  ".join([row["description"], *subjects]),
        )
        yield escape_control_characters(text) + "\n"
