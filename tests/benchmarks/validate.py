"""How long `cadnode validate` takes for 100,000 simulated exams, with outcomes as CSV and as XLSX."""

from functools import partial

from openpyxl import Workbook

from tests.benchmarks.common import run_cadnode, scale_count, time_once
from tests.support.site import simulate_site


def run(directory):
    exams = scale_count(100_000, minimum=1000)
    _, _, outcomes = simulate_site(directory, exams)
    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet()
    sheet.append(list(outcomes[0]))
    for row in outcomes:
        sheet.append(list(row.values()))
    workbook.save(directory / "outcomes.xlsx")
    for name in ("outcomes.csv", "outcomes.xlsx"):
        taken = time_once(partial(run_cadnode, directory, "validate", ".", "--outcomes", name, "--out", f"{name}.html"))
        print(f"cadnode validate, {exams:,} exams, {name}: {taken:.1f} s")
