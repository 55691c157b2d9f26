from itertools import pairwise

from cadnode.training.networks.batches import iter_batches, stack_as_tensor


class NoiseObjective:
    def sample_batch(self, random):
        return {"targets": stack_as_tensor(random.normal(size=8))}


def list_first_targets(steps, process_count=0):
    return [batch["targets"][0].item() for batch in iter_batches(NoiseObjective(), steps, 0, process_count)]


def test_batches_do_not_depend_on_restarts_or_process_count():
    assert list_first_targets(range(50)) + list_first_targets(range(50, 90), process_count=2) == list_first_targets(
        range(90)
    )


def test_batches_are_used_twice_but_not_consecutively():
    first_targets = list_first_targets(range(400))
    assert 200 <= len(set(first_targets)) <= 220
    assert max(map(first_targets.count, first_targets)) == 2
    assert all(current != following for current, following in pairwise(first_targets))
