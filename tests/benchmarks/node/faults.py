"""The long form of the fault test, on a cluster with PostgreSQL."""

from tests.benchmarks.common import scale_count
from tests.support.faults import FaultInjectionRun
from tests.support.postgres import Postgres

SEED = 2027


def run(directory):
    studies = scale_count(1000, minimum=16)  # enough for every kind of fault and change
    with Postgres() as postgres, FaultInjectionRun(directory, SEED, postgres) as trial:
        trial.run(studies, faults=scale_count(100, minimum=len(trial.faults)))
        revisions = trial.check()
    print(f"Faults and changes: {dict(trial.injected_counts)}")
    print(f"The promise held for {len(trial.acknowledged)} objects of {studies} studies, in {revisions} revisions.")
    print(f"{len(trial.faulty_uids)} poison images failed alone.")
