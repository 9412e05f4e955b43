"""--shard, --recompute and --slices, under the real mpirun."""

import json
import os
import re
import signal

import numpy as np
import pytest
from safetensors.numpy import load_file

import jobs
import rig
from small_gpt import SmallGpt

MLP = rig.EXAMPLES / "mlp.toml"
# The fifth step has 2 samples, which leaves ranks and slices empty.
CNN = {"model": "resnet20", "global_batch": 15, "optimizer": "adam", "clip_norm": 0.5, "steps": 6}
CNN |= {"lr_schedule": "constant", "warmup_steps": 0, "augment": "crop"}


def checkpoint(run, step):
    tensors = load_file(run / f"checkpoints/step-{step}.safetensors")
    return {name: tensor.tobytes() for name, tensor in tensors.items()}


def assert_same_bits(first, second, step):
    jobs.assert_same_run(first, second)
    assert checkpoint(first, step) == checkpoint(second, step)
    scores = [[each["loss"] for each in rig.metrics(run, "eval")] for run in (first, second)]
    assert scores[0][-1] == scores[1][-1]


@pytest.fixture
def text(tmp_path):
    path = tmp_path / "text.txt"
    path.write_text("".join(f"{number} and {number**2}. " for number in range(150)))
    return path


def test_a_run_resumes_with_another_shard_and_keeps_its_bits(small_data, tmp_path, out):
    values = CNN | {"data": small_data, "ranks": 3}
    rig.train(out=tmp_path / "whole", **values)
    log = rig.train(out=out, shard="optimizer", **values | {"steps": 2}).log
    assert "each rank keeps its share of the optimizer state" in log
    rig.train(out=out, shard="parameters", recompute=True, **values | {"steps": 3})
    assert "share of the weights" in rig.train(out=out, **values | {"steps": 5}).log
    assert (
        "keeps its share" not in rig.train(out=out, shard="auto", no_recompute=True, **values).log
    )
    assert_same_bits(out, tmp_path / "whole", 6)


def test_slices_keep_the_bits_as_a_run_changes_ranks_threads_and_shards(small_data, tmp_path, out):
    values = CNN | {"data": small_data}
    rig.train(out=tmp_path / "alone", slices=7, **values)
    rig.train(out=out, slices=7, ranks=7, shard="optimizer", **values | {"steps": 2})
    rig.train(out=out, ranks=3, shard="parameters", **values | {"steps": 4})
    rig.train(out=out, ranks=2, threads=2, shard="none", **values)
    assert_same_bits(out, tmp_path / "alone", 6)


@pytest.mark.slow
def test_slices_keep_the_bits_when_a_killed_job_comes_back_on_fewer_hosts(tiny_data, tmp_path, out):
    values = {"slices": 3, "steps": 60, "checkpoint_every": 2}
    rig.run(jobs.train_line(tiny_data, tmp_path / "alone", **values))
    line = jobs.train_line(tiny_data, out, shard="parameters", **values)
    tcp = {"OMPI_MCA_btl": "self,vader,tcp"}
    with jobs.Job([*rig.on_hosts(1, 1, 1), *line], tmp_path, tcp) as job:
        job.wait_for(lambda: list(out.glob("checkpoints/*.safetensors")))
        job.signal_rank(1, signal.SIGKILL)
        assert job.finish().status != 0
    assert "resuming after step" in rig.run([*rig.on_hosts(1, 1), *line], env=tcp).log
    jobs.assert_same_run(out, tmp_path / "alone")


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_hugging_face_folder_trains_and_writes_text_in_shards(precision, text, tmp_path, out):
    (tmp_path / "gpt").mkdir()
    values = {"model": SmallGpt(tmp_path / "gpt").folder, "data": text, "precision": precision}
    values |= {"global_batch": 7, "slices": 3, "accumulate": 2, "steps": 3, "sample_every": 3}
    alone = rig.train(out=tmp_path / "alone", **values)
    sharded = rig.train(out=out, ranks=3, shard="parameters", recompute=True, **values)
    assert "temperature 1.5" in alone.out
    assert sharded.out == alone.out
    assert_same_bits(out, tmp_path / "alone", 3)


@pytest.mark.parametrize(
    ("gpus", "changes"),
    [
        ("0,1,2", {"shard": "optimizer", "compression": "bf16"}),
        ("0,1,2", {"shard": "parameters", "recompute": True, "precision": "bf16"}),
        ("0", {"shard": "optimizer", "recompute": True}),
    ],
)
def test_gpus_on_the_stand_ins_keep_the_bits_of_whole_replicas(gpus, changes, text, tmp_path, out):
    values = {"model": "gpt-mini", "window": 2, "data": text, "global_batch": 4, "steps": 2}
    values |= {"no_eval": True, "ranks": 3, "env": rig.stand_ins(gpus=gpus)} | changes
    rig.train(out=out, **values)
    rig.train(out=tmp_path / "whole", **values | {"shard": "none", "recompute": None})
    jobs.assert_same_run(out, tmp_path / "whole")


def test_slices_on_the_stand_ins_keep_the_bits_in_nccl_and_without_it(tiny_data, tmp_path, out):
    values = {"model": MLP, "set": "width=200", "data": tiny_data, "global_batch": 9, "slices": 4}
    rig.train(out=tmp_path / "cpu", steps=6, **values)
    rig.train(out=tmp_path / "alone", steps=6, env=rig.stand_ins(), **values)
    assert rig.losses(tmp_path / "alone") == pytest.approx(rig.losses(tmp_path / "cpu"), abs=1e-5)
    for steps, gpus, shard in (
        (2, "0,1,2", "none"),
        (4, "0,1,2", "parameters"),
        (6, "0", "optimizer"),
    ):
        env = rig.stand_ins(gpus=gpus)
        rig.train(out=out, steps=steps, ranks=3, shard=shard, env=env, **values)
    assert_same_bits(out, tmp_path / "alone", 6)


@pytest.mark.slow
def test_auto_shards_as_far_as_a_memory_cap_requires(tiny_data, tmp_path):
    """The model has 192 MiB of weights, and its checkpoint is larger than the lowest cap."""

    def train(mib, name, status=0, **changes):
        values = {"model": MLP, "set": "width=2048,depth=13", "optimizer": "adam", "steps": 1}
        values |= {"data": tiny_data, "out": tmp_path / name, "batch": 2, "no_eval": True}
        capped = ["sh", "-c", f'ulimit -d {mib << 10}; exec "$@"', "sh", rig.HALAY, "train"]
        return rig.run([*capped, *rig.flags(**values | changes)], 3, status=status)

    assert "keeps its share" not in train(1000, "none").log
    log = train(750, "optimizer").log
    assert "share of the optimizer state, since --shard none takes" in log
    assert "share of the weights" in train(520, "parameters").log
    assert checkpoint(tmp_path / "parameters", 1) == checkpoint(tmp_path / "none", 1)
    assert "resuming after step 1" in train(520, "none", steps=2).log
    train(520, "started", init=tmp_path / "none")

    (error,) = train(520, "refused", 1, shard="none").errors
    assert re.fullmatch(
        r"out of memory: to train this model with --shard none takes \d+ MiB for 1 rank on .* "
        r"\(weights 192, gradients 192, optimizer state 38\d, activations \d+, scratch 64\), but "
        r"\d+ MiB are free; it would fit with --shard parameters",
        error,
    )
    assert not (tmp_path / "refused").exists()


@pytest.mark.parametrize(
    ("values", "advice"),
    [
        ({"batch": 256}, "raise --accumulate to 2"),
        ({"batch": 1, "sample": "512x512x3"}, "it would fit with --recompute"),
    ],
)
def test_the_advice_for_too_many_activations_fits(values, advice):
    def bench(*more, status):
        capped = ["sh", "-c", 'ulimit -d 400000; exec "$@"', "sh", rig.HALAY, "bench", "train"]
        line = rig.flags(model="resnet20", steps=1, **values)
        return rig.run([*capped, *line, *more], status=status)

    (error,) = bench(status=1).errors
    assert error.endswith(advice)
    bench(*re.findall(r"--\w+|\d+", advice), status=0)


@pytest.mark.parametrize(
    ("batch", "side", "resumes"), [(2, 360, False), (64, 64, True)], ids=["lone", "resumed"]
)
def test_the_advice_names_no_passes_that_batch_norm_refuses(batch, side, resumes, out, tmp_path):
    """Batch norm cannot learn from one sample, and a resume cannot change its passes."""
    images = np.random.default_rng(0).integers(0, 256, (batch, side, side, 3), np.uint8)
    np.savez(tmp_path / "data.npz", x=images, y=np.arange(batch) % 2)
    values = {"model": "resnet20", "data": tmp_path / "data.npz", "out": out, "batch": batch}
    values |= {"validation": 0, "no_eval": True}
    if resumes:
        rig.train(steps=1, **values)
    capped = ["sh", "-c", 'ulimit -d 400000; exec "$@"', "sh", rig.HALAY, "train"]
    line = [*capped, *rig.flags(steps=2, **values)]
    assert rig.run(line, status=1).errors[0].endswith("it would fit with --recompute")
    rig.run([*line, "--recompute"])


def test_a_gpu_that_is_too_small_is_named_with_the_flag_that_fits():
    """Whole replicas would take 72 GiB of the stand-in's 64."""
    values = {"model": MLP, "set": "width=70000,depth=2", "sample": "8", "shard": "none"}
    (error,) = rig.halay("bench", "train", ranks=3, env=rig.stand_ins(), status=1, **values).errors
    assert "for 1 rank on a GPU of" in error
    assert error.endswith("it would fit with --shard optimizer")


@pytest.mark.parametrize("shard", ["none", "parameters"])
def test_training_goes_on_while_a_save_cannot_be_written(shard, tiny_data, tmp_path, out):
    values = {"model": MLP, "data": tiny_data, "global_batch": 2, "no_eval": True, "ranks": 3}
    rig.train(out=tmp_path / "short", steps=5, **values)
    rig.train(out=out, steps=1, **values)
    pipe = out / "model.safetensors"
    pipe.unlink()
    os.mkfifo(pipe)
    line = rig.flags(out=out, steps=9, checkpoint_every=5, shard=shard, **values | {"ranks": None})
    with jobs.Job([*rig.launcher(3), rig.HALAY, "train", *line], tmp_path) as job:
        job.wait_for(lambda: jobs.steps_in(out) == 9)
        with pipe.open("rb") as file:
            pipe.unlink()
            assert file.read() == (tmp_path / "short/model.safetensors").read_bytes()
        assert job.finish().status == 0


@pytest.mark.parametrize("shard", ["optimizer", "parameters"])
def test_divergence_and_a_failed_save_in_shards_are_one_error_each(shard, tiny_data, out):
    values = {"model": MLP, "data": tiny_data, "out": out, "ranks": 3, "shard": shard}
    diverged = rig.train(optimizer="sgd", lr=1e30, steps=5, status=1, **values)
    assert len(diverged.errors) == 1
    assert "diverged" in diverged.errors[0]
    rig.train(steps=1, **values)
    (out / "model.safetensors").unlink()
    (out / "model.safetensors/in-the-way").mkdir(parents=True)
    line = ["train", *rig.flags(**values | {"ranks": None, "steps": 2})]
    outcome = rig.finish(rig.start([*rig.launcher(3), rig.HALAY, *line]))
    assert outcome.status != 0
    assert len(outcome.errors) == 1, outcome.log
    assert "model.safetensors" in outcome.errors[0]


def test_a_search_in_shards_and_slices_gives_one_ranks_scores(tiny_data, tmp_path):
    (tmp_path / "space.toml").write_text("lr = [0.001, 0.01, 0.1]\n")
    values = {"model": MLP, "data": tiny_data, "space": tmp_path / "space.toml", "slices": 3}
    values |= {"method": "halving", "epochs": 3, "global_batch": 9, "metric": "loss"}
    rig.halay("search", out=tmp_path / "alone", **values)
    rig.halay(
        "search", out=tmp_path / "three", ranks=3, ranks_per_trial=3, shard="parameters", **values
    )
    alone, three = (
        json.loads((tmp_path / name / "best.json").read_text()) for name in ("alone", "three")
    )
    assert three == alone


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"slices": 2}, "--slices 2 gives work to at most 2 ranks, but the job has 3"),
        ({"slices": 9, "global_batch": 8}, "--slices 9 is more than the global batch's 8 samples"),
        ({"slices": 4, "global_batch": 7, "model": "resnet20"}, "or lower --slices"),
        ({"slices": 3, "sync_batch_norm": True}, "--slices each slice's"),
        ({"slices": 3, "compression": "bf16"}, "--slices and --compression cannot be combined"),
        ({"slices": 3, "sync_every": 2}, "--slices and --sync-every cannot be combined"),
        ({"shard": "optimizer", "model_parallel": 3}, "--shard optimizer and --model-parallel"),
    ],
)
def test_refusals(values, message, tiny_data, out):
    line = ["train", *rig.flags(data=tiny_data, out=out, **{"model": MLP} | values)]
    assert message in rig.refusal(line, line, line)
    assert not out.exists()


def test_a_resume_cannot_change_the_slices(tiny_data, out):
    values = {"model": MLP, "data": tiny_data, "out": out, "steps": 1}
    rig.train(slices=3, **values)
    for name in "slices", "accumulate":
        (error,) = rig.train(status=2, **values | {name: 2}).errors
        assert error.startswith(f"--{name} 2 would change this run")
