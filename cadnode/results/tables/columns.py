"""The names of the tables, of their columns and of the statuses in them."""

from enum import StrEnum


class Table(StrEnum):
    """The tables, by the names of their files."""

    EXAMS = "exams.csv"
    BREASTS = "breasts.csv"
    LESIONS = "lesions.csv"


class ExamStatus(StrEnum):
    """How much of an exam, or of a breast, its score stands for."""

    COMPLETE = "complete"
    INCOMPLETE = "incomplete"  # a view, an image or a search is missing
    NOT_READ = "not_read"  # its report says that no image could be read
    NOT_REPORTED = "not_reported"  # it has no report


FEATURE_PREFIX = "feature_"  # of the columns that follow the fixed ones in lesions.csv
SEPARATOR = "; "  # between the values of one cell

_IDENTITY = ("accession_number", "study_instance_uid", "patient_id", "study_date")
_EXAM = (*_IDENTITY, "age", "unit", "make", "unit_model", "acquisition")
_OUTCOME = ("source_file", "status", "reason", "score", "birads", "density", "marks", "images_read", "images_not_read")
_COVERAGE = ("missing_views", "max_image_score")
_TRIAGE = ("triage", "triage_rank")
_IMAGE = ("unit", "make", "acquisition", "side", "view", "sop_instance_uid", "source_file")
_DECISION = ("kind", "score", "suspicion", "birads", "shown", "marked_from", "name", "lesion_uid")
_DESCRIPTION = (
    "shape",
    "margins",
    "calcifications",
    "long_axis_mm",
    "area_mm2",
    "nipple_distance_mm",
    "depth",
    "region",
)
BOX_COLUMNS = ("box_left", "box_top", "box_right", "box_bottom")

COLUMNS = {
    Table.EXAMS: (*_EXAM, *_OUTCOME, "model", "operating_point", "revision", "localizes", *_COVERAGE, *_TRIAGE),
    Table.BREASTS: (*_EXAM, "side", *_OUTCOME, "model", "localizes", *_COVERAGE),
    Table.LESIONS: (*_IDENTITY, *_IMAGE, *_DECISION, *_DESCRIPTION, *BOX_COLUMNS, "model"),
}
