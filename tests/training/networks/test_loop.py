import math
from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from cadnode.errors import CadnodeError
from cadnode.training.networks.batches import stack_as_tensor
from cadnode.training.networks.loop import Trainer
from cadnode.training.recipe import Phase, Schedule

SCHEDULE = Schedule(
    batch_size=8,
    phases=(
        Phase(steps=2, depth=0, learning_rate=0.01, final_learning_rate=0.01),
        Phase(steps=2, depth=0.3, learning_rate=0.02, final_learning_rate=0),
        Phase(steps=100, depth=1, learning_rate=0.05, final_learning_rate=0.01),
    ),
    tuning=(),
)


class RegressionObjective:
    def sample_batch(self, random):
        return {"inputs": stack_as_tensor(random.normal(size=(SCHEDULE.batch_size, 2)))}

    def compute_loss(self, network, batch):
        return nn.functional.mse_loss(network(batch["inputs"]).float()[:, 0], batch["inputs"].sum(1))


def open_trainer(checkpoint):
    torch.manual_seed(0)
    backbone = nn.Sequential(nn.Linear(2, 8), nn.BatchNorm1d(8), nn.Dropout(0.1), nn.Linear(8, 8))
    network = nn.Sequential(OrderedDict(backbone=backbone, head=nn.Linear(8, 1)))
    return network, Trainer(network, SCHEDULE, checkpoint, seed=0)


def train_until(checkpoint, last_step):
    network, trainer = open_trainer(checkpoint)
    trainer.run(RegressionObjective(), last_step, lambda *_: None)
    return network, trainer.ema_model


@pytest.mark.parametrize(
    ("last_step", "expected"),
    [
        (2, {"head"}),
        (4, {"head", "backbone.3"}),
        (5, {"head", "backbone.0", "backbone.1", "backbone.3"}),
    ],
)
def test_trainer_unfreezes_backbone_by_phase(tmp_path, last_step, expected):
    initial, _ = open_trainer(tmp_path / "checkpoint")
    trained, _ = train_until(tmp_path / "checkpoint", last_step)
    changed = [name for name, value in trained.named_parameters() if not value.equal(initial.get_parameter(name))]
    assert {name.rpartition(".")[0] for name in changed} == expected


def test_resumed_run_equals_uninterrupted_run(tmp_path):
    for last_step in (1, 2, 40, 70, SCHEDULE.steps):
        resumed = train_until(tmp_path / "resumed", last_step)
    for actual, expected in zip(resumed, train_until(tmp_path / "uninterrupted", SCHEDULE.steps), strict=True):
        torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_learning_rate_warms_up_and_decays_in_each_phase(tmp_path):
    rates = []
    with register_optimizer_step_pre_hook(lambda optimizer, *_: rates.append(optimizer.param_groups[0]["lr"])):
        train_until(tmp_path / "checkpoint", SCHEDULE.steps)
    assert rates[:5] == pytest.approx([0.005, 0.01, 0.01, 0.01, 0.05 / 50])
    assert rates[4 + 50] == pytest.approx(0.03) and rates[-1] == pytest.approx(0.01, abs=1e-4)


def test_ema_decay_starts_low_and_grows(tmp_path):
    network, trainer = open_trainer(tmp_path / "checkpoint")
    expected = network.head.weight.detach().clone()
    trainer.run(RegressionObjective(), 20, lambda step, _: expected.lerp_(network.head.weight.detach(), 9 / (9 + step)))
    torch.testing.assert_close(trainer.ema_model.head.weight, expected)
    assert not trainer.ema_model.training


def test_trainer_raises_on_non_finite_loss(tmp_path):
    network, trainer = open_trainer(tmp_path / "checkpoint")
    nn.init.constant_(network.head.bias, math.nan)
    with pytest.raises(CadnodeError, match="diverged at step 0"):
        trainer.run(RegressionObjective(), 1, lambda *_: None)
