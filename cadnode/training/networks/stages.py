"""Trains the networks that learn about cancer, from ImageNet or from a bundle. Each split has a separate set."""

from functools import partial

import torch

from cadnode.errors import CadnodeError
from cadnode.reader.model.modules import Networks
from cadnode.reader.model.networks import ClusterClassifier, CompactClusterClassifier, Detector, Verifier
from cadnode.training.data.cluster_examples import ClusterExample
from cadnode.training.data.sampling import Sampler
from cadnode.training.networks.clusters import ClusterObjective
from cadnode.training.networks.detector import DetectorObjective
from cadnode.training.networks.loop import NetworkType
from cadnode.training.networks.mining import Candidates, mine_candidates
from cadnode.training.networks.shared_stages import SharedNetworks
from cadnode.training.networks.training_context import TrainingContext
from cadnode.training.networks.verifier import VerifierObjective
from cadnode.training.recipe import DistillationConfig, Schedule

_MIN_SUBSAMPLED_COUNT = 1000  # a corpus with fewer images is searched whole, whatever Recipe.mining_fraction is


def train_networks(context: TrainingContext, shared: SharedNetworks, examples: list[ClusterExample]) -> Networks:
    """Returns shared with a trained detector, verifier and cluster classifier."""
    crop_px = context.recipe.verifier.crop_px
    if context.start and context.start.verifier_crop_px != crop_px:
        expected = context.start.verifier_crop_px
        raise CadnodeError(f"The recipe's verifier.crop_px must be {expected}, as in the bundle that it starts from.")
    detector, candidates = train_detector(context)
    return Networks(
        detector=detector,
        verifier=_train_verifier(context, candidates),
        verifier_crop_px=crop_px,
        cluster_classifier=_train_cluster_classifier(context, examples),
        **vars(shared),
    )


def train_detector(context: TrainingContext) -> tuple[Detector, Candidates]:
    """Returns the detector and its earliest candidates. Later it fits the training images, and has too few errors."""
    recipe = context.recipe
    config = recipe.detector
    initial = context.start.detector if context.start else None
    gains_cancer_map = bool(
        initial and not initial.cancer and context.can_add_parts and config.architecture.has_cancer_map
    )
    if initial and gains_cancer_map:
        initial = _add_cancer_map(initial, recipe.seed)
    create = partial(context.create_network, Detector, config.architecture)
    trainer = context.open_trainer("detector", config, create, initial)

    def create_objective(candidates: Candidates, teacher: Detector | None) -> DetectorObjective:
        spacing_mm = trainer.ema_model.architecture.spacing_mm
        return DetectorObjective(Sampler(context.cases, recipe, candidates), recipe, spacing_mm, teacher)

    def mine(step: int) -> Candidates:
        path = context.directory / f"candidates-{step}.json"
        stride = round(1 / recipe.mining_fraction) if len(context.cases) >= _MIN_SUBSAMPLED_COUNT else 1
        cases = context.cases[::stride]
        return mine_candidates(trainer.ema_model, cases, path, context.progress)

    teacher = None
    if config.teacher.phases and not initial:
        architecture = config.teacher.architecture.model_copy(update={"has_cancer_map": True})
        create_teacher = partial(context.create_network, Detector, architecture)
        teacher_trainer = context.open_trainer("detector_teacher", _get_teacher_schedule(config), create_teacher)
        teacher = context.run_trainer("detector_teacher", teacher_trainer, partial(create_objective, {}, None))

    searches = []
    for first_step in range(0, trainer.schedule.steps, recipe.mining_interval):
        if first_step or initial:
            searches.append(mine(first_step))
        objective = partial(create_objective, searches[-1] if searches else {}, teacher)
        context.run_trainer("detector", trainer, objective, until=first_step + recipe.mining_interval)
    candidates = searches[0] if searches else mine(trainer.schedule.steps)
    return _average_with_initial(trainer.ema_model, None if gains_cancer_map else initial), candidates


def _add_cancer_map(detector: Detector, seed: int) -> Detector:
    torch.manual_seed(seed)
    extended = Detector(detector.architecture.model_copy(update={"has_cancer_map": True}))
    extended.load_state_dict(detector.state_dict(), strict=False)
    return extended


def _train_verifier(context: TrainingContext, candidates: Candidates) -> Verifier:
    config = context.recipe.verifier
    initial = context.start.verifier if context.start else None
    objective = partial(VerifierObjective, Sampler(context.cases, context.recipe, candidates), context.recipe)
    teacher = None
    if config.teacher.phases and not initial:
        create_teacher = partial(context.create_network, Verifier, config.teacher.architecture)
        teacher_trainer = context.open_trainer("verifier_teacher", _get_teacher_schedule(config), create_teacher)
        teacher = context.run_trainer("verifier_teacher", teacher_trainer, objective)
    create = partial(context.create_network, Verifier, config.architecture)
    trainer = context.open_trainer("verifier", config, create, initial)
    return _average_with_initial(context.run_trainer("verifier", trainer, partial(objective, teacher)), initial)


def should_train_cluster_classifier(context: TrainingContext) -> bool:
    """Returns whether a run changes the cluster classifier. A compact one cannot be tuned, only replaced."""
    initial = context.start.cluster_classifier if context.start else None
    if isinstance(initial, CompactClusterClassifier):
        return context.can_add_parts
    return initial is None or bool(context.recipe.cluster_classifier.tuning)


def _train_cluster_classifier(
    context: TrainingContext, examples: list[ClusterExample]
) -> ClusterClassifier | CompactClusterClassifier | None:
    initial = context.start.cluster_classifier if context.start else None
    if not examples:
        return initial
    if isinstance(initial, CompactClusterClassifier):
        initial = None
    config = context.recipe.cluster_classifier
    create = partial(context.create_network, ClusterClassifier, config.architecture)
    trainer = context.open_trainer("cluster_classifier", config, create, initial)
    return context.run_trainer("cluster_classifier", trainer, partial(ClusterObjective, examples, context.recipe))


def _get_teacher_schedule(config: DistillationConfig) -> Schedule:
    return config.model_copy(update={"phases": config.teacher.phases})


def _average_with_initial(network: NetworkType, initial: NetworkType | None) -> NetworkType:
    """Loads the mean of a tuned network's first and last weights, which does better on new patients than the last."""
    if initial:
        first = initial.state_dict()
        network.load_state_dict({name: (last.cpu() + first[name]) / 2 for name, last in network.state_dict().items()})
    return network
