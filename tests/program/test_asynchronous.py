"""Asynchronous training against a serial model in PyTorch, which replays the recorded order."""

import collections
import copy
import itertools
import re
import signal

import pytest

import oracle
import rig
from idx_files import TRAIN_IMAGES, TRAIN_LABELS, fashion
from jobs import ENDLESS, Job, last_checkpoint, steps_in, train_line
from oracle import torch

MODEL = """
layer = [
  { type = "flatten" },
  { type = "dense", name = "fc", outputs = 12 },
  { type = "batch-norm", name = "norm" },
  { type = "tanh" },
  { type = "dense", name = "head", outputs = "classes" },
]
"""
BATCH = 4
# The 62 samples make 15 whole batches and a short one.
STEPS_PER_EPOCH = 16
OPTIMIZERS = {
    "sgd": ({"lr": 0.02, "momentum": 0.5}, torch.optim.SGD),
    "adam": ({"lr": 0.001}, torch.optim.Adam),
}
ASYNCHRONOUS = {"sync": "dynsgd", "sync_every": 3}


def make_twin():
    layers = {"flatten": torch.nn.Flatten(), "fc": torch.nn.Linear(784, 12)}
    layers |= {"norm": torch.nn.BatchNorm1d(12), "tanh": torch.nn.Tanh()}
    return torch.nn.Sequential(collections.OrderedDict(layers | {"head": torch.nn.Linear(12, 10)}))


def replay(start, method, optimizer, records):
    """Applies the windows in the order of their commits. Returns the losses and the centre."""
    inputs = oracle.images(fashion(TRAIN_IMAGES)[:62]).split(BATCH)
    targets = oracle.labels(fashion(TRAIN_LABELS)[:62]).split(BATCH)
    values, kind = OPTIMIZERS[optimizer]
    workers = [copy.deepcopy(start) for _ in range(3)]
    optimizers = [kind(each.parameters(), **values) for each in workers]
    centres = [copy.deepcopy(start.state_dict())]
    losses = {}
    by_commit = sorted(records, key=lambda record: record["commit"])
    for _, group in itertools.groupby(by_commit, lambda record: record["commit"]):
        window = list(group)
        rank, staleness = window[0]["rank"], window[0]["staleness"]
        worker, pulled = workers[rank], centres[-1 - staleness]
        worker.load_state_dict(pulled)
        for step in (record["step"] for record in window):
            batch = (step - 1) % STEPS_PER_EPOCH
            optimizers[rank].zero_grad()
            loss = oracle.loss_of(worker(inputs[batch]), targets[batch])
            loss.backward()
            optimizers[rank].step()
            losses[step] = loss.item()
        divisor = {"downpour": 1, "dynsgd": staleness + 1, "adag": len(window)}[method]
        centre = dict(centres[-1])
        for name, own in worker.state_dict().items():
            if "running" in name:
                centre[name] = centre[name] + (own - centre[name]) / (staleness + 1)
            elif "tracked" in name:
                centre[name] = centre[name] + len(window)
            else:
                centre[name] = centre[name] + (own - pulled[name]) / divisor
        centres.append(centre)
    return [losses[step] for step in sorted(losses)], centres[-1]


@pytest.mark.parametrize(
    ("method", "optimizer", "more"),
    [
        ("downpour", "sgd", {"max_staleness": 2}),
        ("dynsgd", "adam", {"checkpoint_every": 7}),
        ("adag", "sgd", {"device": "cuda"}),
    ],
)
def test_each_rule_follows_its_serial_model_over_a_resume(
    method, optimizer, more, small_data, tmp_path, out
):
    torch.manual_seed(1)
    init = oracle.save(make_twin(), tmp_path / "init.safetensors")
    (tmp_path / "model.toml").write_text(MODEL)
    values = {"model": tmp_path / "model.toml", "data": small_data, "init": init, "out": out}
    values |= {"optimizer": optimizer, "batch": BATCH, "no_shuffle": True, "ranks": 3}
    values |= {"sync": method, "sync_every": 3} | OPTIMIZERS[optimizer][0] | more
    values |= {"env": rig.stand_ins()} if "device" in more else {}
    for steps in 20, 48:
        log = rig.train(steps=steps, **values).log
    assert "asynchronous and so not repeatable" in log

    records = rig.metrics(out)
    assert [record["step"] for record in records] == list(range(1, 49))
    assert {record["rank"] for record in records} == {0, 1, 2}
    assert 2 <= max(record["staleness"] for record in records) <= more.get("max_staleness", 30)
    start = oracle.load(make_twin(), init)
    losses, centre = replay(start, method, optimizer, records)
    assert rig.losses(out) == pytest.approx(losses, abs=1e-3)
    # Before batch norm, the bias has a gradient of 0, of which Adam magnifies the rounding.
    before = oracle.state(start)
    del before["fc.bias"], before["norm.running_mean"]
    found = oracle.state(oracle.load(make_twin(), out / "model.safetensors"))
    expected = {name: tensor.double().numpy() for name, tensor in centre.items()}
    assert oracle.beyond(1e-3, oracle.update_errors(before, found, expected)) == {}


def test_one_rank_of_downpour_is_ordinary_training(tiny_data, tmp_path):
    rig.run(train_line(tiny_data, tmp_path / "plain", steps=20))
    rig.run(train_line(tiny_data, tmp_path / "alone", steps=20, sync="downpour", sync_every=3))
    assert rig.losses(tmp_path / "alone") == pytest.approx(rig.losses(tmp_path / "plain"), abs=1e-4)


def test_downpours_default_rate_follows_the_rank_count(tiny_data, out, tmp_path):
    values = {"data": tiny_data, "sync": "downpour", "sync_every": 2, "warmup_steps": 0}
    for steps, ranks in (1, 4), (2, 2), (3, None):
        rig.train(out=out, steps=steps, ranks=ranks, min_lr=1e-5, **values)
    assert [record["lr"] for record in rig.metrics(out)] == [0.00025, 0.0005, 0.001]
    for steps, ranks in (1, 2), (2, None):
        rig.train(out=tmp_path / "given", steps=steps, ranks=ranks, lr=0.01, **values)
    assert [record["lr"] for record in rig.metrics(tmp_path / "given")] == [0.01] * 2


def long_epochs(data, out, **changes):
    """Returns a job's line whose rounds are long, so that a signal comes in the middle of one."""
    values = ASYNCHRONOUS | ENDLESS | {"global_batch": 1, "accumulate": None}
    return train_line(data, out, **values | changes)


def test_a_signal_saves_all_steps_and_the_run_goes_on_with_fewer_ranks(unbroken_run, out, tmp_path):
    with Job([*rig.launcher(3), *long_epochs(unbroken_run[0], out)], tmp_path) as job:
        job.wait_for(lambda: steps_in(out) > 10)
        job.signal_rank(2, signal.SIGUSR1)
        outcome = job.finish()
    assert (outcome.status, outcome.errors) == (75, [])
    steps = steps_in(out)
    assert last_checkpoint(out) == steps < 400
    rig.run(long_epochs(unbroken_run[0], out, steps=steps + 20), ranks=2)
    assert [record["step"] for record in rig.metrics(out)] == list(range(1, steps + 21))


@pytest.mark.parametrize(("rank", "number"), [(0, "SIGKILL"), (2, "SIGSTOP")])
def test_a_survivor_saves_the_centre_that_it_has_pulled(rank, number, unbroken_run, out, tmp_path):
    line = long_epochs(unbroken_run[0], out, steps=150, timeout=2, max_staleness=3)
    with Job([rig.HALAY, "run", "-np", 3, *line], tmp_path) as job:
        job.wait_for(lambda: steps_in(out) > 40)
        job.signal_rank(rank, signal.Signals[number])
        outcome = job.finish()
    assert outcome.status == 0
    saved = re.search(rf"no answer from rank {rank} .*has saved step (\d+)", outcome.log)
    assert int(saved[1]) > 40 - 2 * 4 * 3
    assert [record["step"] for record in rig.metrics(out)] == list(range(1, 151))


def test_divergence_is_one_error_and_is_not_saved(tiny_data, out):
    line = train_line(tiny_data, out, optimizer="sgd", lr=1e9, **ASYNCHRONOUS)
    [error] = rig.run([rig.HALAY, "run", "-np", 3, *line], status=1).errors
    assert "training has diverged" in error
    assert not (out / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({"max_staleness": 3, "sync": "elastic"}, "--max-staleness needs --sync downpour"),
        ({"compression": "bf16"}, "--sync dynsgd and --compression cannot be combined"),
        ({"shard": "optimizer"}, "--shard optimizer and --sync-every cannot be combined"),
    ],
)
def test_pairs_that_cannot_work_are_refused(flags, expected, tiny_data, out):
    [error] = rig.run(train_line(tiny_data, out, **ASYNCHRONOUS | flags), status=2).errors
    assert error.startswith(expected)
