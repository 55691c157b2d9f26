"""Summarizes the objects that the demo's PACS received."""

from pathlib import Path

import pydicom
from pydicom.uid import MammographyCADSRStorage
from rich.console import Group
from rich.table import Table
from rich.text import Text

import dicom_sr_templates as sr
from cadnode.intake.views import VIEW_BY_CODE
from cadnode.results.dicom.cad_sr import SIDES
from cadnode.results.lesion_codes import KINDS

_SIDE_OF_CODE = {code: side for side, code in SIDES.items()}


def summarize_results(files: list[Path]) -> Group:
    """List the objects of one study, with the marks and the impression of its CAD SR."""
    objects = Table("Object", "Series description", title="Stored in the PACS", title_justify="left")
    parts: list[Table | Text] = [objects]
    for file in files:
        result = pydicom.dcmread(file, stop_before_pixels=True)
        objects.add_row(result.SOPClassUID.name, Text(result.SeriesDescription))
        if result.SOPClassUID == MammographyCADSRStorage:
            report = sr.read_report(result)
            parts.append(_build_marks_table(report))
            if report.impression and report.impression.description:
                parts.append(Text(report.impression.description))
    return Group(*parts)


def _build_marks_table(report: sr.MammographyCadReport) -> Table:
    headings = ("View", "Finding", "Centre (column, row)", "Size", "Certainty")
    table = Table(*headings, title=report.summary.meaning, title_justify="left")
    performed = report.detections + report.analyses
    read = {uid for entry in performed if entry.succeeded for uid in entry.image_uids}
    failed = {uid for entry in report.detections if not entry.succeeded for uid in entry.image_uids}
    shown = [finding for finding in report.findings if finding.rendering_intent is sr.RenderingIntent.REQUIRED]
    for image in report.images:
        findings = [finding for finding in shown if finding.image_uid == image.sop_instance_uid]
        for finding in findings:
            table.add_row(_format_view_label(image), *_format_cells(finding))
        if image.sop_instance_uid not in read:
            table.add_row(_format_view_label(image), "[red]NOT READ")
        elif image.sop_instance_uid in failed:
            table.add_row(_format_view_label(image), "[red]NOT FULLY SEARCHED")
        elif not findings:
            table.add_row(_format_view_label(image), "none")
    return table


def _format_view_label(image: sr.Image) -> str:
    side = _SIDE_OF_CODE.get(image.laterality, "") if image.laterality else ""
    view = VIEW_BY_CODE.get(image.view, "?") if image.view else "?"
    return f"{side} {view}"


def _format_cells(finding: sr.Finding) -> list[str]:
    kind = next(terms for terms in KINDS.values() if terms.cad_code == finding.type)
    column, row = finding.center
    size = f"{finding.long_axis_mm:.0f} mm" if finding.long_axis_mm else ""
    return [kind.title.lower(), f"{column:.0f}, {row:.0f}", size, f"{finding.certainty_percent:.0f}%"]
