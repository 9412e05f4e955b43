"""Tests the allreduce benchmark, the timeline, and the log's breakdown of a step's time."""

import collections
import json
import re

import pytest

import rig


def test_bench_allreduce_gives_each_size_for_both_kinds_of_buffer():
    out = rig.halay("bench", "allreduce", max_bytes=1 << 20, calls=3, json=True, ranks=3).out
    rows = [json.loads(line) for line in out.splitlines()]
    expected = [(4**power, kind) for power in range(1, 11) for kind in ["communicator", "ordinary"]]
    assert [(row["bytes"], row["buffers"]) for row in rows] == expected
    assert min(min(row["microseconds"], row["mpi_microseconds"]) for row in rows) > 0


@pytest.mark.parametrize("flag", ["algorithm", "compression"])
def test_ranks_that_differ_in_how_they_exchange_are_refused(flag, tiny_data, out):
    line = ["train", *rig.flags(model="mnist-cnn", data=tiny_data, out=out)]
    value = {"algorithm": "ring", "compression": "bf16"}[flag]
    message = rig.refusal(line, line, [*line, f"--{flag}", value])
    assert re.match(f"ranks disagree on --{flag}: .* rank 2 on .* has {value}", message)


def test_the_timeline_has_every_ranks_steps_in_order(small_data, out):
    trace = out / "trace.json"
    values = {"global_batch": 31, "epochs": 2, "no_eval": True}
    rig.train(data=small_data, out=out, timeline=trace, ranks=3, **values)
    events = json.loads(trace.read_text())["traceEvents"]
    names = [event["args"]["name"] for event in events if event["name"] == "process_name"]
    assert [name.split(" on ")[0] for name in names] == ["rank 0", "rank 1", "rank 2"]

    spans = collections.defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            spans[event["pid"], event["name"]].append((event["ts"], event["ts"] + event["dur"]))
    for rank in range(3):
        phases = [spans[rank, name] for name in ["data", "forward", "backward", "wait", "update"]]
        times = [time for step in zip(*phases, strict=True) for span in step for time in span]
        assert len(times) == 4 * 5 * 2
        assert times == sorted(times)
        for step, (begin, end) in enumerate(spans[rank, "allreduce bucket 0"]):
            # The allreduce may begin after backward has ended, if it queues behind a slower rank.
            assert begin > spans[rank, "backward"][step][0]
            assert end > max(spans[peer, "backward"][step][0] for peer in range(3))
            assert end <= spans[rank, "wait"][step][1]
        assert len(spans[rank, "allreduce bucket 1"]) == 4


def test_each_epoch_splits_its_time_and_names_the_straggler(small_data, out, tmp_path):
    # With one sample a step, only rank 0 computes. The model has few weights for its arithmetic,
    # so the update, which both ranks make, is a small part of a step.
    convolution = '[[layer]]\ntype = "convolution"\nchannels = 32\npadding = "same"\n'
    head = '[[layer]]\ntype = "global-average-pool"\n[[layer]]\ntype = "dense"\noutputs = 10\n'
    (tmp_path / "deep.toml").write_text(64 * convolution + head)
    line = rig.flags(model=tmp_path / "deep.toml", data=small_data, out=out, lr=0)
    line += rig.flags(epochs=1, no_eval=True)
    log = rig.run([rig.HALAY, "train", *line, "--global-batch", 1], ranks=2).log
    shares = re.search(r"epoch 1, time: data (\d+)%, compute (\d+)%, waiting (\d+)%; (.*)", log)
    assert sum(map(int, shares.groups()[:3])) == pytest.approx(100, abs=2)
    assert shares[4].startswith("straggler: rank 0 on ")
