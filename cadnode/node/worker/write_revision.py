"""Writes a revision's objects to disk, and builds each destination's deliveries."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from cadnode.errors import CorruptFileError
from cadnode.intake.header import Header, read_header
from cadnode.node.sender import hl7_message
from cadnode.node.worker.withdrawals import Withdrawal
from cadnode.options import DEFAULT_OBJECTS, REJECTION_NOTE, ResultKind, Viewer
from cadnode.results.dicom.encode import ResultObject, encode_result_objects
from cadnode.results.dicom.rejection_note import build_rejection_note
from cadnode.results.findings_json import FINDINGS_FILE, format_findings_json
from cadnode.results.revision import Revision
from cadnode.settings import Destination
from cadnode.settings.destinations import Protocol
from cadnode.store.data_directory import DataDirectory
from cadnode.store.tables.deliveries import Delivery, WithdrawalReason


class RevisionDraft:
    """The new files for a revision's directory.

    The files of a revision that is stored already may have been sent. So they stay, and the draft holds what they lack.
    """

    def __init__(
        self, revision: Revision, data_directory: DataDirectory, directory: Path, is_stored: bool, is_misfiled: bool
    ) -> None:
        """`is_misfiled` says that the revision has no image because the exam is another patient's or order's."""
        study_uid = revision.reading.study_instance_uid
        before = data_directory.get_results_directory(study_uid, revision.number - 1)
        self._revision = replace(revision, earlier=tuple(_read_headers(sorted(before.glob("*.dcm")))))
        self._data_directory = data_directory
        self._is_stored = is_stored
        self._is_misfiled = is_misfiled
        self._objects: dict[tuple[ResultKind, Viewer], dict[str, str]] = {}
        self.directory = directory
        self.target = data_directory.get_results_directory(study_uid, revision.number)
        self.written: dict[str, str] = {}  # the SOP Instance UID of each new file, by its path in the data directory
        self.withdrawals: list[tuple[str, Withdrawal]] = []  # each with the UID of its note or message

    def write_all(self, served: Sequence[Destination], is_retrieved: bool) -> None:
        """Writes findings.json, the default objects, and those that these destinations have received before.

        Of the default objects, a retrieved study gets only the small CAD SR, which the console shows.
        """
        if not self._has(FINDINGS_FILE):
            self._data_directory.write(self.directory / FINDINGS_FILE, format_findings_json(self._revision).encode())
        kinds = {ResultKind.CAD_SR} if is_retrieved else DEFAULT_OBJECTS
        variants = {(kind, Viewer.STANDARD) for kind in kinds}
        variants |= {variant for destination in served for variant in _list_variants(destination)}
        for kind, viewer in variants:
            self._objects[kind, viewer] = self._build(kind, viewer)
        for destination in served:
            if destination.protocol is Protocol.HL7:
                self._write_message(destination)

    def prepare_deliveries(self, destination: Destination, withdrawals: Sequence[Withdrawal]) -> list[Delivery]:
        """Writes what `destination` gets: its results, and a note or a message for each of `withdrawals`."""
        deliveries = []
        if destination.protocol is Protocol.HL7:
            deliveries += _build_deliveries(destination, hl7_message.KIND, self._write_message(destination))
        for kind, viewer in _list_variants(destination):
            if (kind, viewer) not in self._objects:
                self._objects[kind, viewer] = self._list_stored_objects(kind, viewer) or self._build(kind, viewer)
            deliveries += _build_deliveries(destination, kind, self._objects[kind, viewer])
        for withdrawal in withdrawals:
            for delivery in self._write_withdrawal(destination, withdrawal):
                delivery.withdrawal_reason = withdrawal.reason
                self.withdrawals.append((delivery.sop_instance_uid, withdrawal))
                deliveries.append(delivery)
        return deliveries

    def _write_withdrawal(self, destination: Destination, withdrawal: Withdrawal) -> list[Delivery]:
        """Returns its delivery, or none if all the files that a note would name are lost."""
        revision = replace(self._revision, identity_header=withdrawal.identity_header)
        if destination.protocol is Protocol.HL7:
            message = hl7_message.build_withdrawal_message(revision, destination)
            name = f"withdrawal_{hl7_message.get_control_id(message)}.hl7"
            return _build_deliveries(destination, hl7_message.KIND, self._store_message(name, message))
        rejected = _read_headers(self._data_directory.root / delivery.file for delivery in withdrawal.deliveries)
        if not rejected:
            return []
        note = build_rejection_note(revision, rejected, is_misfiled=withdrawal.reason is WithdrawalReason.MISFILED)
        result = ResultObject.from_dataset(REJECTION_NOTE, f"_{note.SOPInstanceUID}", note)
        return _build_deliveries(destination, REJECTION_NOTE, self._write(result))

    def _list_stored_objects(self, kind: ResultKind, viewer: Viewer) -> dict[str, str]:
        """Returns the stored objects of a kind, which the present model and release might make otherwise."""
        files = sorted(self.target.glob(f"{kind}*.dcm")) if self._is_stored else []
        viewer_files = [file for file in files if _get_viewer(file) is viewer]
        return {self._get_relative_path(file.name): read_header(file).sop_instance_uid for file in viewer_files}

    def _build(self, kind: ResultKind, viewer: Viewer) -> dict[str, str]:
        objects: dict[str, str] = {}
        for result in encode_result_objects(self._revision, [kind], viewer, deflate=True):
            objects |= self._write(result)
        return objects

    def _write(self, result: ResultObject) -> dict[str, str]:
        file = self._get_relative_path(result.file_name)
        if self._has(result.file_name):
            return {file: read_header(self.target / result.file_name).sop_instance_uid}
        self._data_directory.write(self.directory / result.file_name, result.content)
        self.written[file] = result.sop_instance_uid
        return {file: result.sop_instance_uid}

    def _write_message(self, destination: Destination) -> dict[str, str]:
        if self._is_misfiled:
            message = hl7_message.build_withdrawal_message(self._revision, destination)
        else:
            message = hl7_message.build_result_message(self._revision, destination)
        return self._store_message(hl7_message.get_file_name(destination), message)

    def _store_message(self, name: str, message: bytes) -> dict[str, str]:
        """Its control ID substitutes for a SOP Instance UID."""
        file = self._get_relative_path(name)
        if self._has(name):
            return {file: hl7_message.get_control_id((self.target / name).read_bytes())}
        self._data_directory.write(self.directory / name, message)
        self.written[file] = hl7_message.get_control_id(message)
        return {file: self.written[file]}

    def _has(self, file_name: str) -> bool:
        return self._is_stored and (self.target / file_name).exists()

    def _get_relative_path(self, file_name: str) -> str:
        return str((self.target / file_name).relative_to(self._data_directory.root))


def _list_variants(destination: Destination) -> list[tuple[ResultKind, Viewer]]:
    """Returns the kinds of object that a destination takes, and for which viewer each is written."""
    kinds = [kind for kind in ResultKind if kind in destination.objects]
    return [(kind, destination.viewer if kind is ResultKind.SEGMENTATION else Viewer.STANDARD) for kind in kinds]


def _get_viewer(file: Path) -> Viewer:
    return next((viewer for viewer in Viewer if file.stem.endswith(f"_{viewer}")), Viewer.STANDARD)


def _build_deliveries(destination: Destination, kind: str, objects: dict[str, str]) -> list[Delivery]:
    name = destination.name
    return [Delivery(destination=name, kind=kind, file=file, sop_instance_uid=uid) for file, uid in objects.items()]


def _read_headers(files: Iterable[Path]) -> list[Header]:
    """Returns the headers of those `files` that are readable. A deleted result must not block the next report."""
    headers = []
    for file in files:
        with suppress(CorruptFileError):
            headers.append(read_header(file))
    return headers
