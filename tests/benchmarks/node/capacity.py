"""How many studies an hour the queue and the database carry, with a fixed delay in place of the model.

The images are small. A second round also leaves out the building and sending of result objects.
"""

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import psutil

from tests.benchmarks.common import save_studies, scale_count
from tests.benchmarks.node.instruments import (
    count_delivered_studies,
    format_growth,
    list_processes,
    run_storescu,
    sample_footprint,
)
from tests.support.faults import CLUSTER
from tests.support.images import make_small_views
from tests.support.node import FIXED_DELAY, Pacs, RunningNode
from tests.support.peers import wait_until
from tests.support.postgres import Postgres, format_settings_table

STUDIES_AN_ASSOCIATION = 10


@contextmanager
def start_cluster(directory):
    """Yields the running nodes of each role."""
    by_role = {}
    with Postgres() as postgres, ExitStack() as stack:
        pacs = Pacs().start()
        stack.callback(pacs.stop)
        options = {
            "top": format_settings_table(postgres.create_database()),
            "quiet_seconds": 60,
            "command": FIXED_DELAY,
        }
        for number, [role] in enumerate(CLUSTER):
            node = RunningNode(directory, {"pacs": pacs.port}, roles=[role], name=f"node{number}", **options)
            stack.callback(node.launch().kill)
            by_role.setdefault(role, []).append(node)
        for node in itertools.chain(*by_role.values()):
            node.wait_until_ready()
        yield by_role


def get_cpu_seconds(nodes):
    return sum(process.cpu_times().user + process.cpu_times().system for process in list_processes(*nodes))


def measure(directory):
    batches = [
        save_studies(directory / "new", make_small_views(), STUDIES_AN_ASSOCIATION) for _ in range(scale_count(30))
    ]
    studies = STUDIES_AN_ASSOCIATION * len(batches)
    with start_cluster(directory) as by_role:
        ports = [node.port for node in by_role["receiver"]]
        [sender] = by_role["sender"]
        cpu_before = {role: get_cpu_seconds(nodes) for role, nodes in by_role.items()}
        idle_before = psutil.cpu_times().idle
        started = time.perf_counter()
        with sample_footprint(*itertools.chain(*by_role.values()), seconds=3) as samples:
            with ThreadPoolExecutor(len(ports)) as units:
                list(units.map(run_storescu, itertools.cycle(ports), batches))
            wait_until(lambda: count_delivered_studies(sender) >= studies, timeout_seconds=3600)
        taken = time.perf_counter() - started
        idle = (psutil.cpu_times().idle - idle_before) / taken / psutil.cpu_count()
        used = [
            f"{role}s {(get_cpu_seconds(nodes) - cpu_before[role]) / studies:.3f}" for role, nodes in by_role.items()
        ]
    print(
        f"  {3600 * studies / taken:,.0f} studies an hour, with the machine {idle:.0%} idle; {format_growth(samples)}"
    )
    print(f"  core-seconds a study: {', '.join(used)}")


def run(directory):
    for name, switch in (("With result objects", ""), ("Queue and database alone", "1")):
        print(f"{name}:")
        with patch.dict(os.environ, QUEUE_ALONE=switch):
            measure(directory / name)
