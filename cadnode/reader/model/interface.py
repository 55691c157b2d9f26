"""The interface that a model type implements. The reader applies thresholds, BI-RADS and coverage checks."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Protocol

import numpy as np

from cadnode.findings.lesions import Finding, LesionKind, Point
from cadnode.findings.mammogram import Acquisition, Mammogram
from cadnode.reader.model.bundle import Bundle, ModelInfo
from cadnode.reader.preprocessing.breast import PreprocessedImage
from cadnode.settings.reader import ReaderSettings


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageDetections:
    """The result of `Model.detect`. Coordinates are in stored pixels, and scores are from 0 to 1."""

    searched: tuple[LesionKind, ...]  # the kinds of lesion that the findings and the score account for
    findings: tuple[Finding, ...] = ()
    score: float | None = None  # the image-level cancer score; None if it is the findings' highest suspicion
    not_searched: Mapping[LesionKind, str] = field(default_factory=dict)  # the reason, for other kinds
    searched_area_mm2: Mapping[LesionKind, float] = field(default_factory=dict)
    # These two are stored with the reading, and passed to `Model.score`.
    embedding: Sequence[float] | np.ndarray = ()
    features: Mapping[str, float] = field(default_factory=dict)
    # Anatomy, as far as the model estimates it.
    breast: PreprocessedImage | None = None  # the result of `find_breast`; if None, the reader calls it
    muscle_mask: np.ndarray | None = None  # aligned with `breast.mask`
    breast_outline: tuple[Point, ...] = ()
    axes: tuple[Point, Point] | None = None  # as in Assessment; if None, they follow from `breast`
    density_level: float | None = None  # from 1 to 4


@dataclass(frozen=True, kw_only=True)
class StudyImage:
    """One image of the study that `Model.score` takes: its position, and what was stored of its detections."""

    laterality: str | None
    view: str | None
    acquisition: Acquisition
    manufacturer: str
    searched: tuple[LesionKind, ...]
    findings: tuple[Finding, ...]  # as the reader scored and marked them for the image alone
    score: float | None
    embedding: tuple[float, ...]
    features: Mapping[str, float]


@dataclass(frozen=True)
class ImageScores:
    """One image's scores, given the rest of its study."""

    findings: Sequence[Finding] = ()  # each with its suspicion
    score: float | None = None  # None if it is the findings' highest suspicion
    has_benign_finding: bool = False  # makes a negative breast BI-RADS 2 instead of 1


class ViewMatcher(Protocol):
    """Scores whether findings in two different views of a breast are the same lesion."""

    def score(self, features: Mapping[str, float]) -> float:
        """Scores a pair of findings.

        Args:
            features: The result of `view_pairing.compute_match_features` for the pair.

        Returns:
            A score from 0 to 1, which is high if both findings are one lesion.
        """


@dataclass(frozen=True)
class StudyScores:
    """The result of `Model.score`. A breast or exam score that is left out is the maximum of the level below."""

    images: Sequence[ImageScores]  # in the order of the study's images
    breast_scores: Mapping[str, float] = field(default_factory=dict)  # by laterality
    exam_score: float | None = None
    view_matcher: ViewMatcher | None = None  # with it, the reader groups marks across a breast's different views


@dataclass(frozen=True)
class Runtime:
    """Where and how a model runs."""

    settings: ReaderSettings
    device_name: str  # such as "cpu" or "cuda:1"
    concurrency: int  # the number of threads that call `Model.detect` at once


class Model(ABC):
    """The base class of a model type.

    Args:
        bundle: The weights and the manifest's description.
        runtime: The reader's settings, the device, and the number of threads that call `detect`.
    """

    description_class: ClassVar[type[ModelInfo]] = ModelInfo  # the schema of its manifest
    required_networks: ClassVar[frozenset[str]] = frozenset()  # a bundle without one of them is refused

    def __init__(self, bundle: Bundle, runtime: Runtime) -> None:
        self.bundle = bundle
        self.runtime = runtime

    @abstractmethod
    def detect(self, mammogram: Mammogram) -> ImageDetections:
        """Analyses one image, without its other views. Several threads may call it at once.

        Args:
            mammogram: The image in display values, in its stored orientation.

        Returns:
            The kinds of lesion that were searched for, and the findings or an image-level score.

        Raises:
            UnsupportedImageError: The image is to be skipped. The message becomes its `reason`.
            GpuError: The device failed. The reader then reads the image on the CPU.
        """

    def score(self, study: Sequence[StudyImage]) -> StudyScores:
        """Scores the images of a study together.

        The reader calls it for each image alone, and again for each revision of the study, perhaps in another process.
        So the result must depend only on `study` and the bundle.

        Args:
            study: The stored detections of each image.

        Returns:
            The scores, with one ImageScores for each item of `study`. By default, an image keeps its `score`, and a
                finding's `suspicion` is its `score`.
        """
        images = []
        for image in study:
            findings = [replace(finding, suspicion=finding.score) for finding in image.findings]
            images.append(ImageScores(findings, image.score))
        return StudyScores(images)

    def limit_threads(self) -> None:  # noqa: B027
        """Limits the cores that the calling thread uses, if the model's library has such a setting."""

    def recover_device(self) -> bool:
        """Frees the device's memory after `detect` has raised GpuError.

        Returns:
            Whether the device still works. If False, the reader reads all later images on the CPU.
        """
        return False
