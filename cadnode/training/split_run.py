"""Trains one split's networks, and reads its held-out images."""

import json
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path

from cadnode.cores import CORE_COUNT
from cadnode.corpus.dataset import CorpusImage
from cadnode.corpus.patches import CalcificationPatch
from cadnode.corpus.patient_digests import compute_patient_digests
from cadnode.options import DistortionMethod
from cadnode.reader.model.bundle_io import load_bundle, save_bundle
from cadnode.reader.model.linear_scorers import Scorers
from cadnode.reader.model.modules import Networks
from cadnode.reader.preprocessing.parameters import DEFAULT_PREPROCESSING, Preprocessing
from cadnode.reader.reader import Reader
from cadnode.reader.two_stage.description import TwoStageBundle, TwoStageInfo
from cadnode.reader.two_stage.model import require_two_stage_model
from cadnode.settings.reader import ReaderSettings
from cadnode.training.data.cluster_examples import ClusterExample
from cadnode.training.networks.shared_stages import SharedNetworks
from cadnode.training.networks.stages import train_networks
from cadnode.training.networks.training_context import TrainingContext
from cadnode.training.patch_predictions import ClusterFeatures, PatchPrediction, compute_cluster_features
from cadnode.training.progress import RunProgress
from cadnode.training.recipe import Recipe
from cadnode.training.run_directory import write_atomically
from cadnode.training.scorers.calibration import Calibration
from cadnode.training.scorers.priors import build_prior_scorers, inherit_scorers
from cadnode.training.splits import Split
from cadnode.training.uncalibrated_predictions import (
    UncalibratedPrediction,
    load_predictions,
    predict_uncalibrated,
    save_predictions,
)
from cadnode.training.workers import map_images


@dataclass(frozen=True)
class SplitRun:
    """One split's part of a run. Its results are in `directory`."""

    split: Split
    recipe: Recipe
    start: TwoStageBundle | None
    reused: TwoStageBundle | None  # gives the SharedNetworks, which are then not trained
    run_directory: Path

    @property
    def directory(self) -> Path:
        """The split's subdirectory of the run."""
        return self.run_directory / self.split.name

    @property
    def preprocessing(self) -> Preprocessing:
        """The preprocessing parameters of the bundle whose networks it tunes or reuses, or else the default ones."""
        origin = self.start or self.reused
        return origin.description.preprocessing if origin else DEFAULT_PREPROCESSING

    @property
    def has_networks(self) -> bool:
        """Whether its networks are trained."""
        return (self.directory / "networks").exists()

    def load_networks(self) -> TwoStageBundle:
        """Returns the trained networks, with scorers that are not yet fitted."""
        return load_bundle(self.directory / "networks")

    def load_held_out(self) -> list[UncalibratedPrediction]:
        """Returns the networks' output for the held-out images."""
        return load_predictions(self.directory / "held-out.json", self.split.held_out)

    def load_sampled(self) -> list[UncalibratedPrediction]:
        """Returns the networks' output for the training images in `split.sampled`."""
        return load_predictions(self.directory / "sampled.json", self.split.sampled)

    def load_held_out_patches(self) -> list[PatchPrediction]:
        """Returns the networks' output for the held-out patches."""
        clusters = json.loads((self.directory / "patches.json").read_text())
        return [PatchPrediction(*pair) for pair in zip(self.split.held_out_patches, clusters, strict=True)]

    def train(self, context: TrainingContext, shared: SharedNetworks, examples: list[ClusterExample]) -> None:
        """Trains the split's networks, and saves them as a bundle without thresholds."""
        networks = train_networks(context, shared, examples)
        temporary_directory = self.directory / "networks.partial"
        save_bundle(networks.to_bundle(self._build_description(networks), self.start), temporary_directory)
        temporary_directory.replace(self.directory / "networks")

    def read(self, progress: RunProgress) -> None:
        """Reads the held-out images and patches on the CPU, unless that is done."""
        if (self.directory / "patches.json").exists():
            return
        networks = self.directory / "networks"
        methods = list(self.load_networks().description.scorers.distortion) if self.split.searches_by_cascade else []
        for name, images, extra_methods in (
            ("held-out", self.split.held_out, methods),
            ("sampled", self.split.sampled, []),
        ):
            predict_image = partial(_predict_image, networks, extra_methods)
            results = map_images(predict_image, images, self.run_directory, progress, f"Reading ({name})")
            save_predictions(filter(None, results), self.directory / f"{name}.json")
        patches = self.split.held_out_patches
        clusters = map_images(
            partial(_predict_patch, networks), patches, self.run_directory, progress, "Reading (patches)"
        )
        write_atomically(self.directory / "patches.json", json.dumps(clusters).encode())

    def _build_description(self, networks: Networks) -> TwoStageInfo:
        origin = self.start or self.reused
        previous = origin.description if origin else None
        calibration = Calibration.from_scorers(self._build_priors(networks))
        return TwoStageInfo(
            preprocessing=self.preprocessing,
            verifier_crop_px=networks.verifier_crop_px,
            boundary=self.recipe.boundary,
            scorers=calibration.scorers,
            operating_points=calibration.operating_points,
            distortion_points=calibration.distortion_points,
            highly_suggestive_from=self.start.description.highly_suggestive_from if self.start else None,
            recipe=self.recipe.model_dump(mode="json"),
            origins=origin.lineage if origin else (),
            training_patients=compute_patient_digests(
                self.split.training, previous.training_patients if previous else ""
            ),
        )

    def _build_priors(self, networks: Networks) -> Scorers:
        previous = self.start.description.scorers if self.start else None
        labels = [label for image in self.split.training for label in image.labels]
        methods = []
        if any(label.is_distortion for label in labels) or (previous and previous.distortion):
            methods = list(DistortionMethod) if networks.cascade else [DistortionMethod.LEARNED]
        is_described = any(any(label.parse_descriptors()) for label in labels) or bool(
            previous and previous.describes_masses
        )
        initial_scorers = build_prior_scorers(networks, methods).model_copy(update={"describes_masses": is_described})
        return inherit_scorers(initial_scorers, previous) if previous else initial_scorers


@lru_cache(1)
def _load_reader(bundle_directory: Path) -> Reader:
    """Returns a single-threaded reader, since there is one process per core."""
    return Reader(load_bundle(bundle_directory), ReaderSettings(device="cpu", images_at_once=CORE_COUNT))


def _predict_image(
    bundle_directory: Path, methods: list[DistortionMethod], image: CorpusImage
) -> UncalibratedPrediction | None:
    return predict_uncalibrated(_load_reader(bundle_directory), image, methods)


def _predict_patch(bundle_directory: Path, patch: CalcificationPatch) -> ClusterFeatures:
    model = require_two_stage_model(_load_reader(bundle_directory).model, "Training")
    return compute_cluster_features(model.backend, patch)
