"""Selects an exam's 2D mammograms and rejection notes, as far as the source can distinguish them from other objects."""

from dataclasses import dataclass, field
from pathlib import Path

from pydicom import uid

from cadnode.intake.eligibility import is_synthetic
from cadnode.intake.header import Header
from cadnode.node.retrieval.archive import Keys, Level, Matches, QueryRetrieveClient, RequestFailedError, RetrieveTarget
from cadnode.node.retrieval.modalities import KEY_OBJECT, PLAIN_RADIOGRAPHY, may_be_mammography_series
from dicom_sr_templates import build_dataset

CLASSES_OF_2D_MAMMOGRAMS = (
    uid.DigitalMammographyXRayImageStorageForPresentation,
    uid.ComputedRadiographyImageStorage,
    uid.DigitalXRayImageStorageForPresentation,
)
_SYNTHETIC_VIEW_KEYS = ("NumberOfFrames", "ImageType")


@dataclass
class Selection:
    """The requests for a study or a series, and the objects that they should return."""

    # Each target to request, with its objects, or with None if their list may be incomplete.
    parts: dict[RetrieveTarget, list[RetrieveTarget] | None] = field(default_factory=dict)
    images: list[RetrieveTarget] = field(default_factory=list)
    key_objects: list[RetrieveTarget] = field(default_factory=list)  # only its content identifies a rejection note
    has_excluded_objects: bool = False

    @property
    def instances(self) -> list[RetrieveTarget]:
        """The key object documents and the images."""
        return self.key_objects + self.images

    @property
    def is_fully_listed(self) -> bool:
        """Whether `instances` is known to be complete."""
        return None not in self.parts.values()

    def to_single_request(self, whole: RetrieveTarget, is_listed: bool) -> "Selection":
        """Returns a selection that requests only `whole`. More sources support that than requests per image."""
        is_fully_listed = is_listed and self.is_fully_listed
        return Selection({whole: self.instances if is_fully_listed else None}, self.images, self.key_objects)

    def extend(self, other: "Selection") -> None:
        """Appends the requests and objects of `other`."""
        self.parts |= other.parts
        self.images += other.images
        self.key_objects += other.key_objects
        self.has_excluded_objects |= other.has_excluded_objects


def select_images(
    archive: QueryRetrieveClient, study_uid: str, is_by_accession_number: bool, synthetic_2d: bool = False
) -> Selection:
    """Lists an exam's series and objects. Where the source gives no full list, all of the study or series is taken.

    With `is_by_accession_number`, the exam counts as a mammogram even if its modality is CR or DX. With `synthetic_2d`,
    the synthetic views of the tomosynthesis class are selected too. The result is empty if there is no mammogram.
    """
    study = RetrieveTarget(study_uid)
    series_keywords = ("Modality", "NumberOfSeriesRelatedInstances", *(["SeriesDescription"] if synthetic_2d else []))
    all_series = _find_children(archive, Level.SERIES, study, *series_keywords)
    modality_by_uid = {series_uid: keys.get("Modality", "").upper() for series_uid, keys in all_series.found.items()}
    selection_by_uid: dict[str, Selection] = {}

    def select_series(series_uids: list[str]) -> None:
        for series_uid in series_uids:
            series = RetrieveTarget(study_uid, series_uid)
            selection_by_uid[series_uid] = _select_in_series(
                archive, series, all_series.found[series_uid], synthetic_2d
            )

    def list_series(*modalities: str) -> list[str]:
        return [series_uid for series_uid, modality in modality_by_uid.items() if modality in modalities]

    select_series(list_series(*filter(may_be_mammography_series, modality_by_uid.values())))
    if is_by_accession_number and not list_series("MG"):
        select_series(list_series(*PLAIN_RADIOGRAPHY))
    is_listed = _is_complete_list(all_series, _count_series(archive, study))
    if is_listed and all(part.is_fully_listed and not part.images for part in selection_by_uid.values()):
        return Selection()
    select_series(list_series(KEY_OBJECT))

    selection = Selection(has_excluded_objects=len(selection_by_uid) < len(modality_by_uid))
    # Rejection notes are requested first, so that no report covers an image that they reject.
    for series_selection in sorted(selection_by_uid.values(), key=lambda part: not part.key_objects):
        selection.extend(series_selection)
    if is_listed and selection.has_excluded_objects:
        return selection
    return selection.to_single_request(study, is_listed)


def _select_in_series(
    archive: QueryRetrieveClient, series: RetrieveTarget, series_keys: Keys, synthetic_2d: bool
) -> Selection:
    objects = _find_children(
        archive, Level.IMAGE, series, "SOPClassUID", *(_SYNTHETIC_VIEW_KEYS if synthetic_2d else ())
    )
    is_key_object_series = series_keys.get("Modality", "").upper() == KEY_OBJECT
    selection = Selection()
    for sop_instance_uid, keys in objects.found.items():
        instance = RetrieveTarget(series.study_uid, series.series_uid, sop_instance_uid)
        sop_class = keys.get("SOPClassUID", "")
        if is_key_object_series or sop_class == uid.KeyObjectSelectionDocumentStorage:
            selection.key_objects.append(instance)
        elif sop_class in ("", *CLASSES_OF_2D_MAMMOGRAMS) or (synthetic_2d and _may_be_synthetic(series_keys | keys)):
            selection.images.append(instance)
        else:
            selection.has_excluded_objects = True
    selection.parts = {instance: [instance] for instance in selection.instances}
    is_listed = _is_complete_list(objects, series_keys.get("NumberOfSeriesRelatedInstances", ""))
    if is_listed and selection.has_excluded_objects:
        return selection
    return selection.to_single_request(series, is_listed)


def _may_be_synthetic(keys: Keys) -> bool:
    """Returns whether the object with `keys` is of the tomosynthesis class, and is not known to be a volume."""
    if keys["SOPClassUID"] != uid.BreastTomosynthesisImageStorage:
        return False
    frame_count = keys.get("NumberOfFrames", "")
    if frame_count.isdecimal():
        return int(frame_count) <= 1
    if not keys.get("ImageType"):
        return True
    attributes = {keyword: keys.get(keyword) for keyword in ("SOPClassUID", "ImageType", "SeriesDescription")}
    return is_synthetic(Header(Path(), build_dataset(**attributes)))


def _find_children(archive: QueryRetrieveClient, level: Level, parent: RetrieveTarget, *optional: str) -> Matches:
    """Queries with the `optional` keys, then with fewer. If all queries fail, the result is empty and truncated."""
    for count in range(len(optional), -1, -1):
        try:
            return archive.find(level, parent.keys | dict.fromkeys((level.unique_key, *optional[:count]), ""))
        except RequestFailedError:
            continue
    return Matches(level, [], is_truncated=True)


def _count_series(archive: QueryRetrieveClient, study: RetrieveTarget) -> str:
    try:
        matches = archive.find(Level.STUDY, study.keys | {"NumberOfStudyRelatedSeries": ""})
    except RequestFailedError:
        return ""
    return matches.found.get(study.study_uid, {}).get("NumberOfStudyRelatedSeries", "")


def _is_complete_list(matches: Matches, stated_count: str) -> bool:
    min_count = int(stated_count) if stated_count.isdecimal() else 1
    has_all_uids = all(row[matches.level.unique_key] for row in matches.rows)
    return has_all_uids and not matches.is_truncated and len(matches.found) >= max(1, min_count)
