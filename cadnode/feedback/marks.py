"""The marks of an image, as a stored report lists them in its findings.json."""

from typing import Any

from pydantic import Field

from cadnode.feedback.regions import Region
from cadnode.findings.lesions import LesionKind, Point
from cadnode.options import PointName
from cadnode.results.lesion_codes import KINDS
from cadnode.results.report_text import format_descriptors


class MarkView(Region):
    """A finding that some operating point marks."""

    tracking_uid: str
    lesion_uid: str = Field(description="The same in all views of one lesion.")
    name: str
    marked_from: PointName = Field(description="The most specific operating point that marks it.")
    is_required: bool = Field(description="Whether the PACS is told to show it.")
    certainty_percent: float
    outline: list[Point]
    descriptors: list[str]

    @property
    def region(self) -> Region:
        """Its kind and box alone."""
        return Region(kind=self.kind, box=self.box)

    @property
    def title(self) -> str:
        """The name without its view, such as "Mass 1"."""
        return self.name.partition(" (")[0]


def build_mark_views(findings: list[dict[str, Any]]) -> list[MarkView]:
    """Return the marks among an image's findings. Release 0.1.0 stored no name, pair or operating point."""
    return [_build_mark_view(finding) for finding in findings if finding["tracking_uid"]]


def _build_mark_view(finding: dict[str, Any]) -> MarkView:
    kind = LesionKind(finding["kind"])
    point = PointName.DEFAULT if finding["shown"] else PointName.SENSITIVE
    return MarkView(
        kind=kind,
        box=finding["box"],
        tracking_uid=finding["tracking_uid"],
        lesion_uid=finding.get("lesion_uid", finding["tracking_uid"]),
        name=finding.get("name", KINDS[kind].title),
        marked_from=finding.get("marked_from") or point,
        is_required=finding["shown"],
        certainty_percent=round(100 * finding["score"], 1),
        outline=finding["outline"],
        descriptors=format_descriptors(finding),
    )
