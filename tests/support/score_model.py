"""A model type that gives an image-level score and no findings, installed through an entry point."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.special import expit

from cadnode.findings.lesions import LesionKind
from cadnode.findings.mammogram import Acquisition
from cadnode.reader.model.bundle import Bundle, ModelInfo
from cadnode.reader.model.bundle_io import save_bundle
from cadnode.reader.model.interface import ImageDetections, Model
from cadnode.reader.preprocessing.breast import find_breast
from cadnode.reader.preprocessing.parameters import Preprocessing
from tests.support.findings import POINTS

MODEL_TYPE = "contrast"
MODEL_NAME = "Contrast classifier"


class ContrastInfo(ModelInfo):
    blur_mm: float


class ContrastModel(Model):
    """A logistic regression on the peak local contrast, which separates the phantoms with and without a mass."""

    description_class = ContrastInfo

    def detect(self, mammogram):
        description = self.bundle.description
        breast = find_breast(mammogram, description.preprocessing)
        sigma = description.blur_mm / breast.spacing_mm
        contrast = gaussian_filter(breast.image, sigma) - gaussian_filter(breast.image, 3 * sigma)
        weight, bias = self.bundle.arrays["head"]["coefficients"].astype(np.float32)
        score = expit(weight * contrast.max() + bias)
        return ImageDetections(searched=tuple(LesionKind), score=score, embedding=contrast.max(axis=0)[:3])


def install_model_type(directory, monkeypatch, target=f"{__name__}:ContrastModel", model_type=MODEL_TYPE):
    """Puts a distribution on sys.path that declares `target` as the entry point of `model_type`."""
    metadata = directory / "contrast_model-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: contrast-model\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(f"[cadnode.models]\n{model_type} = {target}\n")
    monkeypatch.syspath_prepend(directory)


def make_bundle(**changes):
    fields = {
        "name": MODEL_NAME,
        "preprocessing": Preprocessing(spacing_mm=0.5),
        "image_operating_points": dict.fromkeys(Acquisition, POINTS),
        "blur_mm": 4,
    }
    arrays = {"head": {"coefficients": np.array([8.0, -10.0])}}
    return Bundle(MODEL_TYPE, ContrastInfo(**fields | changes), arrays=arrays)


def write_bundle(directory, **changes):
    save_bundle(make_bundle(**changes), directory)
    return directory
