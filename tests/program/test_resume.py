import signal

import pytest

import rig
from idx_files import write_fashion
from jobs import Job, steps_in

SETTINGS = {"optimizer": "adam", "global_batch": 12, "accumulate": 2, "clip_norm": 1, "seed": 9}
# The recipe's warm-up would depend on the length that the run was started with.
SETTINGS |= {"warmup_steps": 30}


@pytest.fixture
def stopped(tiny_data, out):
    """A run that stopped at step 7, in its second epoch, with checkpoints at 5 and 7."""
    rig.train(data=tiny_data, out=out, steps=7, ranks=3, **SETTINGS)
    return out


@pytest.fixture
def unbroken(tiny_data, tmp_path):
    rig.train(data=tiny_data, out=tmp_path / "unbroken", epochs=3, ranks=3, **SETTINGS)
    return tmp_path / "unbroken"


def assert_same_run(first, second):
    assert rig.losses(first) == rig.losses(second)
    for name in ["model.safetensors", "checkpoints/step-15.safetensors"]:
        assert (first / name).read_bytes() == (second / name).read_bytes()


def test_a_resumed_run_ends_with_the_unbroken_runs_bits(stopped, unbroken, tiny_data):
    outcome = rig.train(data=tiny_data, out=stopped, epochs=3, ranks=3, **SETTINGS)
    assert "resuming after step 7" in outcome.log
    assert_same_run(stopped, unbroken)


def test_another_rank_count_keeps_the_global_batch_and_the_rate(stopped, unbroken, tiny_data):
    rig.train(data=tiny_data, out=stopped, epochs=3, ranks=2)
    assert rig.losses(stopped) == pytest.approx(rig.losses(unbroken), abs=1e-5)
    assert [r["lr"] for r in rig.metrics(stopped)] == [r["lr"] for r in rig.metrics(unbroken)]


def test_a_damaged_checkpoint_gives_way_to_an_older_one(stopped, unbroken, tiny_data):
    newest = stopped / "checkpoints/step-7.safetensors"
    content = bytearray(newest.read_bytes())
    content[-100] ^= 1
    newest.write_bytes(content)
    with (stopped / "metrics.jsonl").open("a") as file:
        file.write('{"event":"step","step":8,"ep')

    outcome = rig.train(data=tiny_data, out=stopped, epochs=3, ranks=3)
    assert "step-7.safetensors: is damaged" in outcome.log
    assert "resuming after step 5" in outcome.log
    assert_same_run(stopped, unbroken)


def test_a_finished_run_is_left_as_it_is(stopped, tiny_data):
    before = rig.contents(stopped)
    assert "already at step 7" in rig.train(data=tiny_data, out=stopped, steps=7).log
    assert rig.contents(stopped) == before


@pytest.mark.parametrize(
    "change",
    [["--seed", 1], ["--optimizer", "sgd"], ["--lr", 0.5], ["--no-dropout"], ["--global-batch", 3]],
    ids=lambda change: change[0],
)
def test_a_flag_that_would_change_the_result_is_refused(change, stopped, tiny_data):
    before = rig.contents(stopped)
    outcome = rig.train(*change, data=tiny_data, out=stopped, epochs=3, status=2)
    assert outcome.errors[0].startswith(change[0])
    assert rig.contents(stopped) == before


def test_accumulation_may_change_only_without_batch_norm(stopped, tiny_data, tmp_path):
    rig.train(data=tiny_data, out=stopped, steps=8, accumulate=3)
    values = {"model": rig.EXAMPLES / "branches.toml", "data": tiny_data, "out": tmp_path / "norm"}
    rig.train(steps=1, **values)
    assert rig.train(accumulate=3, status=2, **values).errors[0].startswith("--accumulate 3")


def test_other_data_is_refused(stopped, tiny_data):
    labels = tiny_data / "train-labels-idx1-ubyte"
    labels.write_bytes(labels.read_bytes()[:-2] + b"\1\2")
    outcome = rig.train(data=tiny_data, out=stopped, epochs=3, status=2)
    assert "but this run began on 50 samples" in outcome.errors[0]


@pytest.mark.parametrize("epochs", [1, 2])
def test_a_stop_does_not_wait_for_an_evaluation_and_the_resume_makes_it_up(epochs, out, tmp_path):
    data = write_fashion(tmp_path / "data", train=12, test=3000, stride=2)
    values = {"model": "resnet20", "data": data, "global_batch": 6, "epochs": epochs}
    rig.train(out=tmp_path / "unbroken", ranks=3, **values)
    with Job(
        [*rig.launcher(3), rig.HALAY, "train", *rig.flags(out=out, **values)], tmp_path
    ) as job:
        job.wait_for(lambda: steps_in(out) == 2)
        job.signal_rank(1, signal.SIGTERM)
        assert job.finish().status == 75
    assert rig.metrics(out, "eval") == []
    assert (out / "checkpoints/step-2.safetensors").exists()
    assert "nan" not in rig.train(out=out, ranks=3, **values).log
    assert rig.metrics(out, "eval") == rig.metrics(tmp_path / "unbroken", "eval")
    for name in "model.safetensors", "best.safetensors":
        assert (out / name).read_bytes() == (tmp_path / "unbroken" / name).read_bytes()


@pytest.mark.cluster
def test_a_folder_that_cannot_be_written_is_bad_input(stopped, tiny_data):
    read_only = [*rig.in_own_mounts('mount -r --bind "$0" "$0" && exec "$@"'), stopped]
    flags = rig.flags(model="mnist-cnn", data=tiny_data, out=stopped, steps=9)
    assert "Read-only" in rig.run([*read_only, rig.HALAY, "train", *flags], status=2).errors[0]
