"""Trains the parts that learn nothing about cancer, so that all splits of a run can share them."""

from dataclasses import dataclass, fields
from functools import partial

import safetensors.numpy
import torch

from cadnode.corpus.patient_digests import build_training_patient_predicate
from cadnode.reader.anatomy.segmentation import find_anatomy
from cadnode.reader.distortion.svm_cascade import SvmCascade
from cadnode.reader.inference.device import move_to_device
from cadnode.reader.inference.torch_backend import TorchNetwork
from cadnode.reader.model.networks import CalcificationFilter, FeatureExtractor, TissueSegmenter
from cadnode.training.data.cache import TrainingImage
from cadnode.training.data.tiles import is_free_of_calcifications
from cadnode.training.distortion.svm_cascade import can_fit_cascade, extract_examples, fit_cascade
from cadnode.training.networks.calcifications import CalcificationObjective
from cadnode.training.networks.tissue import TissueObjective
from cadnode.training.networks.training_context import TrainingContext
from cadnode.training.run_directory import write_atomically

_MIN_DISTORTION_COUNT = 50  # to replace the cascade of the bundle that a run starts from


@dataclass(frozen=True, eq=False)
class SharedNetworks:
    """These fields of Networks. One is None where the corpus had nothing to train it on."""

    tissue_segmenter: TissueSegmenter | None
    calcification_filter: CalcificationFilter | None
    feature_extractor: FeatureExtractor | None
    cascade: SvmCascade | None

    @classmethod
    def from_networks(cls, networks: object) -> "SharedNetworks":
        """Takes them from a model's networks."""
        return cls(*(getattr(networks, field.name) for field in fields(cls)))


def train_shared_networks(context: TrainingContext) -> SharedNetworks:
    """Trains them, or loads them from finished checkpoints. One without training data is kept from the start."""
    tissue_segmenter = _train_tissue_segmenter(context)
    return SharedNetworks(
        tissue_segmenter, _train_calcification_filter(context), *_train_cascade(context, tissue_segmenter)
    )


def _train_tissue_segmenter(context: TrainingContext) -> TissueSegmenter | None:
    initial = context.start.tissue_segmenter if context.start else None
    if not any(case.image.tissue_file for case in context.cases):
        return initial
    config = context.recipe.tissue_segmenter
    create = partial(context.create_network, TissueSegmenter, config.architecture)
    trainer = context.open_trainer("tissue_segmenter", config, create, initial)
    return context.run_trainer("tissue_segmenter", trainer, partial(TissueObjective, context.cases, context.recipe))


def _train_calcification_filter(context: TrainingContext) -> CalcificationFilter | None:
    initial = context.start.calcification_filter if context.start else None
    if not any(map(is_free_of_calcifications, _list_unseen_cases(context, initial))):
        return initial
    name = "calcification_filter"
    trainer = context.open_trainer(name, context.recipe.calcification_filter, lambda _: CalcificationFilter(), initial)
    return context.run_trainer(name, trainer, partial(CalcificationObjective, context.cases, context.recipe))


def _train_cascade(
    context: TrainingContext, tissue_segmenter: TissueSegmenter | None
) -> tuple[FeatureExtractor | None, SvmCascade | None]:
    extractor, cascade = (context.start.feature_extractor, context.start.cascade) if context.start else (None, None)
    lesions = [lesion for case in _list_unseen_cases(context, cascade) for lesion in case.lesions]
    distortion_count = sum(lesion.label.is_distortion for lesion in lesions)
    if tissue_segmenter is None or distortion_count < (_MIN_DISTORTION_COUNT if cascade else 1):
        return extractor, cascade
    torch.manual_seed(context.recipe.seed)
    new_extractor = extractor or context.create_network(FeatureExtractor, context.recipe.feature_extractor, True)
    move_to_device(new_extractor.eval(), context.device)
    path = context.directory / "cascade.safetensors"
    if not path.exists():
        move_to_device(tissue_segmenter, context.device)
        examples = []
        for case in context.progress.track(context.cases, "Describing regions"):
            breast = case.load_breast()
            anatomy = find_anatomy(TorchNetwork(tissue_segmenter), breast)
            examples.append(extract_examples(case, breast, anatomy, TorchNetwork(new_extractor)))
        arrays = vars(fit_cascade(examples, context.recipe.seed)) if can_fit_cascade(examples) else {}
        write_atomically(path, safetensors.numpy.save({name: array.copy() for name, array in arrays.items()}))
    arrays = safetensors.numpy.load_file(path)
    return (new_extractor, SvmCascade(**arrays)) if arrays else (extractor, cascade)


def _list_unseen_cases(context: TrainingContext, initial_part: object) -> list[TrainingImage]:
    """Returns the cases that initial_part of the starting bundle was not trained on. If it is None, all."""
    if context.starting_bundle is None or initial_part is None:
        return context.cases
    is_known = build_training_patient_predicate(context.starting_bundle.description)
    return [case for case in context.cases if not is_known(case.image)]
