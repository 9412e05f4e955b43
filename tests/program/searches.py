"""Reads a search's folder."""

import csv

import rig


def leaderboard(out):
    """Returns the rows of trials.csv without their seconds, in which equal searches differ."""
    with (out / "trials.csv").open(newline="") as file:
        return [{k: v for k, v in row.items() if k != "seconds"} for row in csv.DictReader(file)]


def trial_runs(out):
    patterns = ("trials/*/run.json", "trials/*/*/run.json")
    return sorted(path.parent for pattern in patterns for path in out.glob(pattern))


def repeated_steps(out):
    """Counts the steps by which a launch of any trial began before the end of the one before."""
    repeated = launched = 0
    for run in trial_runs(out):
        launches = rig.records(run / "history.jsonl", "launch")
        ends = rig.records(run / "history.jsonl", "end")
        launched += len(launches)
        repeated += sum(a["step"] - b["step"] for a, b in zip(ends[:-1], launches[1:], strict=True))
    # A trial that has started afresh has lost its earlier launches, but not their results.
    results = rig.records(out / "results.jsonl")
    assert len({str(result["unit"]) for result in results}) == len(results) <= launched
    return repeated
