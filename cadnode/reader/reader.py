"""The reader: runs a bundle's model, and applies thresholds and coverage to its output."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from cadnode.cores import CORE_COUNT
from cadnode.errors import CadnodeError
from cadnode.findings.assessment import Assessment
from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Mammogram
from cadnode.findings.model_identity import ModelIdentity
from cadnode.findings.readings import ImageReading
from cadnode.reader.anatomy.coverage import describe_hidden_tissue
from cadnode.reader.anatomy.location import compute_hanging_axes
from cadnode.reader.assessment.birads import limit_specific_points
from cadnode.reader.assessment.decision import decide_image, decide_study
from cadnode.reader.inference.backend import GpuError
from cadnode.reader.inference.selection import resolve_device
from cadnode.reader.model.bundle import Bundle
from cadnode.reader.model.bundle_io import SHIPPED_BUNDLE, load_bundle
from cadnode.reader.model.interface import ImageDetections, Runtime
from cadnode.reader.model.registry import load_model_class
from cadnode.reader.model.validation import validate_detections
from cadnode.reader.preprocessing.breast import find_breast
from cadnode.settings.reader import ReaderSettings

logger = logging.getLogger(__name__)

_CPU_CONCURRENCY = 2  # each takes about 150 MB
_GPU_CONCURRENCY = 8
_UNKNOWN_KIND_REASON = "The model bundle was not trained to find them."
_DEFAULT_SKIP_REASON = "The model did not search for them."


class Reader:
    """Reads mammograms with a model bundle, as `cadnode.reader.protocol.ReaderProtocol` describes."""

    def __init__(self, bundle: Bundle, settings: ReaderSettings) -> None:
        self.bundle = bundle
        self.identity = _build_identity(bundle, settings)
        self.device_name = resolve_device(settings.device)
        self.has_lost_device = False
        default_concurrency = _CPU_CONCURRENCY if self.device_name == "cpu" else _GPU_CONCURRENCY
        self.concurrency = settings.images_at_once or min(CORE_COUNT, default_concurrency)
        self.model = load_model_class(bundle.model_type)(bundle, Runtime(settings, self.device_name, self.concurrency))
        self._settings = settings
        self._is_fallback = False  # for another reader's failed device
        self._thread = threading.local()

    @classmethod
    def load(cls, settings: ReaderSettings) -> "Reader":
        """Loads the bundle that the settings name, or else the shipped one."""
        return cls(load_bundle(settings.bundle or SHIPPED_BUNDLE), settings)

    @property
    def device_used(self) -> str:
        """The type of device that read the calling thread's last image."""
        if getattr(self._thread, "fell_back", False):
            return "cpu"
        return self.device_name.partition(":")[0]

    def limit_threads(self) -> None:
        """Limits the cores that the calling thread uses."""
        self.model.limit_threads()

    def create_thread_pool(self) -> ThreadPoolExecutor:
        """Returns a pool with one thread for each image that is read at once."""
        return ThreadPoolExecutor(self.concurrency, initializer=self.limit_threads)

    def assess(self, mammogram: Mammogram) -> Assessment:
        """Reads one image without its other views. Raises UnsupportedImageError if it shows no breast."""
        self._thread.fell_back = False
        if not self.has_lost_device:
            try:
                return self.assess_detections(mammogram, self.model.detect(mammogram))
            except GpuError as error:
                if self._is_fallback:
                    raise
                logger.warning("An image is read on the CPU, because the GPU failed: %s", str(error))
            if not self.model.recover_device():  # outside the handler, where the exception no longer holds any memory
                logger.error("The GPU did not recover, so this process reads all further images on the CPU.")
                self.has_lost_device = True
        self._thread.fell_back = True
        return self._cpu_reader.assess(mammogram)

    @cached_property
    def _cpu_reader(self) -> "Reader":
        reader = Reader(self.bundle, self._settings.model_copy(update={"device": "cpu"}))
        reader._is_fallback = True
        return reader

    def assess_detections(self, mammogram: Mammogram, detections: ImageDetections) -> Assessment:
        """Does the second half of `assess`: checks the coverage of `detections`, and scores, marks and grades them."""
        validate_detections(detections)
        breast = detections.breast or find_breast(mammogram, self.bundle.description.preprocessing)
        not_searched = {
            kind: detections.not_searched.get(
                kind, _DEFAULT_SKIP_REASON if kind in self.identity.kinds else _UNKNOWN_KIND_REASON
            )
            for kind in LesionKind
            if kind not in detections.searched
        }
        ungraded = Assessment(
            findings=tuple(detections.findings),
            birads=0,
            malignancy=0,
            acquisition=mammogram.acquisition,
            searched=tuple(detections.searched),
            searched_area_mm2=dict(detections.searched_area_mm2),
            not_searched=not_searched,
            hidden_tissue=describe_hidden_tissue(mammogram, breast, detections.muscle_mask),
            density_level=detections.density_level,
            breast_outline=detections.breast_outline,
            axes=detections.axes or compute_hanging_axes(None, breast.to_stored, mammogram),
            features={name: float(value) for name, value in detections.features.items()},
            make=mammogram.manufacturer,
            model=self.identity.fingerprint,
            image_score=None if detections.score is None else float(detections.score),
            embedding=tuple(map(float, detections.embedding)),
            localizes=self.identity.localizes,
        )
        return decide_image(ungraded, mammogram.laterality, mammogram.view, self.model.score, self.identity)

    def combine(self, images: list[ImageReading]) -> list[ImageReading]:
        """Returns the readings of one study's images, each rescored together with the others."""
        return decide_study(images, self.model.score, self.identity)


def _build_identity(bundle: Bundle, settings: ReaderSettings) -> ModelIdentity:
    description = bundle.description
    methods = description.select_methods(settings)
    points = description.select_operating_points(settings)
    for tables in (*points.values(), description.image_operating_points):
        for table in tables.values():
            if table and settings.operating_point not in [point.name for point in table]:
                raise CadnodeError(f"reader.operating_point: the model bundle has no point {settings.operating_point}.")
    return ModelIdentity(
        checksum=bundle.checksum,
        operating_points={
            kind: limit_specific_points(tables, description.highly_suggestive_from) for kind, tables in points.items()
        },
        shown_point=settings.operating_point,
        methods=methods,
        synthetic_2d=settings.synthetic_2d,
        name=description.name,
        image_operating_points=description.image_operating_points,
        highly_suggestive_from=description.highly_suggestive_from,
        expected_views=settings.expected_views,
        trained_thresholds=description.trained_thresholds,
        triage_references=description.triage_references,
    )
