"""A two-stage bundle's networks as PyTorch modules, which training fits and a GPU runs."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from cadnode.errors import CadnodeError
from cadnode.reader.distortion.svm_cascade import SvmCascade
from cadnode.reader.model.bundle import Bundle, StoredNetwork
from cadnode.reader.model.networks import (
    CalcificationFilter,
    ClusterClassifier,
    CompactClusterClassifier,
    Detector,
    FeatureExtractor,
    TissueSegmenter,
    Verifier,
)
from cadnode.reader.model.onnx_export import export_graph
from cadnode.reader.model.weight_files import convert_to_float16
from cadnode.reader.two_stage.description import CASCADE, MODEL_TYPE, TwoStageBundle, TwoStageInfo, load_cascade

_CLASSES = {
    "detector": Detector,
    "verifier": Verifier,
    "tissue_segmenter": TissueSegmenter,
    "calcification_filter": CalcificationFilter,
    "cluster_classifier": ClusterClassifier,
    "feature_extractor": FeatureExtractor,
}


@dataclass(frozen=True, eq=False)
class Networks:
    """A model's networks. One is absent where the corpus had nothing to train it on."""

    detector: Detector
    verifier: Verifier
    verifier_crop_px: int
    tissue_segmenter: TissueSegmenter | None = None
    calcification_filter: CalcificationFilter | None = None
    cluster_classifier: ClusterClassifier | CompactClusterClassifier | None = None
    feature_extractor: FeatureExtractor | None = None
    cascade: SvmCascade | None = None

    @classmethod
    def from_bundle(cls, bundle: TwoStageBundle) -> "Networks":
        """Builds a bundle's modules, and loads its weights into them."""
        modules: dict[str, Any] = {name: _load_module(name, stored) for name, stored in bundle.networks.items()}
        return cls(**modules, verifier_crop_px=bundle.description.verifier_crop_px, cascade=load_cascade(bundle))

    def get_modules(self) -> dict[str, nn.Module]:
        """Returns the PyTorch modules by name."""
        return {name: part for name, part in vars(self).items() if isinstance(part, nn.Module)}

    def to_bundle(self, description: TwoStageInfo, start: TwoStageBundle | None = None) -> TwoStageBundle:
        """Returns a bundle with these networks' weights in float16, and their graphs.

        A graph holds no weights, so a network that was tuned from `start` keeps the one that it has there.
        """
        stored = {}
        for name, module in self.get_modules().items():
            weights = {key: tensor.cpu().numpy() for key, tensor in module.state_dict().items()}
            architecture = getattr(module, "architecture", None)
            initial = start.networks.get(name) if start else None
            initial_graph = initial.graph if initial and initial.architecture == architecture else None
            graph = initial_graph or export_graph(name, module, self.verifier_crop_px)
            stored[name] = StoredNetwork(convert_to_float16(name, weights), architecture, graph)
        arrays = {CASCADE: convert_to_float16(CASCADE, vars(self.cascade))} if self.cascade else {}
        return Bundle(MODEL_TYPE, description, stored, arrays)


def _load_module(name: str, stored: StoredNetwork) -> nn.Module:
    arguments = [stored.architecture] if stored.architecture else []
    try:
        is_compact = name == "cluster_classifier" and not stored.architecture
        module = CompactClusterClassifier() if is_compact else _CLASSES[name](*arguments)
        module.load_state_dict({key: torch.tensor(array) for key, array in stored.weights.items()})
    except (KeyError, TypeError, RuntimeError) as error:
        raise CadnodeError(f"The model bundle's weights do not fit its network {name}.") from error
    return module.eval()
