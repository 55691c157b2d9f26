"""Runs benchmarks: python -m tests.benchmarks [PART or GROUP ...] [--device cuda] [--scale 0.1]"""

import argparse
import importlib
import os
import sys
import tempfile
import time
import traceback
from pathlib import Path

import pytest

# The module of each part, by group. Its `run(directory)` prints the details, and may return headline metrics by name.
GROUPS = {
    "headline": {"chain": "chain", "analyze": "analyze", "node": "node.latency", "receipt": "node.receipt"},
    "short": {
        "decoding": "decoding",
        "commands": "commands",
        "retrieve": "node.retrieve",
        "export": "export",
        "validate": "validate",
        "calibrate": "calibrate",
        "study-page": "node.study_page",
    },
    "long": {"console": "console", "burst": "node.burst", "capacity": "node.capacity", "faults": "node.faults"},
}
MODULES = {part: module for parts in GROUPS.values() for part, module in parts.items()}


def parse_arguments():
    groups = " ".join(f"{group}: {', '.join(parts)}." for group, parts in GROUPS.items())
    parser = argparse.ArgumentParser(description=f"The groups and their parts are these. {groups}")
    parser.add_argument("parts", nargs="*", default=["headline"], help="Parts or groups. Default: headline.")
    parser.add_argument("--device", default="cpu", help="For the baseline and the product alike.")
    parser.add_argument("--scale", type=float, default=1, help="A factor on the numbers of studies and repeats.")
    arguments = parser.parse_args()
    arguments.parts = [part for name in arguments.parts for part in GROUPS.get(name, [name])]
    if unknown := set(arguments.parts) - set(MODULES):
        parser.error(f"there is no part {', '.join(unknown)}. {groups}")
    return arguments


def run_part(part):
    with tempfile.TemporaryDirectory() as scratch:
        return importlib.import_module(f"tests.benchmarks.{MODULES[part]}").run(Path(scratch)) or {}


def main():
    arguments = parse_arguments()
    os.environ["CADNODE_READER__DEVICE"] = arguments.device
    os.environ["BENCHMARK_SCALE"] = str(arguments.scale)
    sys.stdout.reconfigure(line_buffering=True)
    headlines = {}
    failed = []
    for part in arguments.parts:
        print(f"== {part}")
        started = time.perf_counter()
        try:
            headlines |= run_part(part)
        except pytest.skip.Exception as absence:
            print(f"Not measured: {absence}.")
        except Exception:  # the other parts still run
            traceback.print_exc()
            failed.append(part)
        print(f"({time.perf_counter() - started:.0f} s)\n")
    for name, value in headlines.items():
        print(f"{name:<66} {value}")
    if failed:
        sys.exit(f"These parts failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
