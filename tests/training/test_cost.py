import time

from cadnode.training.cost import read_cost, record_cost


def test_read_cost_sums_cores_and_counts_overlapping_gpu_intervals_once(tmp_path):
    (tmp_path / "cost.txt").write_text("3600 0 1800\n1800 900 3600\n0 1000 2000\n1800 9000 9000\n0 10000 11800\n")
    assert read_cost(tmp_path) == (2, 1.5)


def test_record_cost_counts_processor_time_once(tmp_path):
    record_cost(tmp_path)
    record_cost(tmp_path, gpu_start_time=time.time() - 3600)
    first, second = (float(line.split()[0]) for line in (tmp_path / "cost.txt").read_text().splitlines())
    assert second < 0.1 and first >= 0
    assert read_cost(tmp_path)[1] == 1
