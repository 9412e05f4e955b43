"""The CUDA and NCCL modules. Only tests named `real` use NVIDIA's code; the rest use stand-ins."""

import collections
import ctypes
import os
import re
import subprocess

import pytest
from safetensors.numpy import load_file

import rig
from idx_files import write_fashion
from jobs import last_checkpoint

SETTINGS = {"optimizer": "sgd", "lr": 0.2, "momentum": 0.5, "warmup_steps": 0, "clip_norm": 1}
SETTINGS |= {"global_batch": 7, "accumulate": 2, "epochs": 2}
REAL_GPUS = {"CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES")}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Writes data whose last batch has one sample, which leaves some ranks without any."""
    return write_fashion(tmp_path_factory.mktemp("data"), train=36, test=11, stride=4)


@pytest.fixture(scope="module")
def on_cpu(data, tmp_path_factory):
    out = tmp_path_factory.mktemp("cpu")
    rig.train(data=data, out=out, device="cpu", **SETTINGS)
    return out


def all_losses(run_folder):
    return rig.losses(run_folder) + [record["loss"] for record in rig.metrics(run_folder, "eval")]


def agree(first, second):
    return all_losses(first) == pytest.approx(all_losses(second), abs=1e-5)


def with_variable(name, value):
    """Sets a variable on each rank; `value` is shell text in which $r is the rank."""
    return ["sh", "-c", f'r=$OMPI_COMM_WORLD_RANK; export {name}={value}; exec "$@"', "sh"]


def train_line(data, out, **changes):
    values = SETTINGS | {"model": "mnist-cnn", "data": data, "out": out} | changes
    return [rig.HALAY, "train", *rig.flags(**values)]


def pinned_gpus(log):
    return re.findall(r"rank (\d) of \d on \S+: cuda:(\d) \(Stand-in, GPU-(\d)", log)


@pytest.mark.parametrize(
    ("ranks", "folders", "gpus", "route"),
    [
        (None, [], "0", "rank 0 of 1"),
        (2, [], "0,1", "through NCCL"),
        (3, [], "0,1,2", "through NCCL"),
        (3, [], "0,1", "pinned host memory over halay's ring: ranks 0 and 2 share a GPU"),
        (2, ["cuda"], "0,1", "pinned host memory over halay's ring: libhalay_nccl.so is not in"),
    ],
)
def test_training_gives_the_cpus_losses(ranks, folders, gpus, route, data, on_cpu, out):
    outcome = rig.run(train_line(data, out), ranks, rig.stand_ins(*folders, gpus=gpus))
    assert "cuda:0 (Stand-in" in outcome.log
    assert route in outcome.log
    assert agree(out, on_cpu)


WORDS = """layer = [
  {type = "embedding", width = 5},
  {type = "lstm", hidden = 3, bidirectional = true, input-dropout = 0.2, recurrent-dropout = 0.2},
  {type = "lstm", hidden = 4, last-only = true},
  {type = "dense", outputs = "classes"},
]"""


@pytest.mark.parametrize("kind", ["words", "batch norm", "synchronised batch norm"])
def test_other_layers_give_the_cpus_losses(kind, data, tmp_path):
    values = SETTINGS | {"model": rig.EXAMPLES / "branches.toml", "data": data, "ranks": 3}
    values["sync_batch_norm"] = kind.startswith("synchronised")
    if kind == "words":
        values |= {"model": tmp_path / "words.toml", "data": tmp_path / "text.txt", "window": 3}
        values["model"].write_text(WORDS)
        values["data"].write_text("To be or not to be, or to go. " * 4)
    rig.train(out=tmp_path / "cpu", device="cpu", **values)
    rig.train(out=tmp_path / "gpu", device="cuda", env=rig.stand_ins(), **values)
    assert agree(tmp_path / "gpu", tmp_path / "cpu")


def test_a_transformer_trains_and_generates_as_on_the_cpu(tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("To be or not to be, or to go. " * 20)
    values = {"model": rig.EXAMPLES / "transformer.toml", "data": text, "ranks": 3, "window": 9}
    values |= {"global_batch": 4, "steps": 4, "warmup_steps": 0}
    texts = []
    for device in "cpu", "cuda":
        rig.train(out=tmp_path / device, device=device, env=rig.stand_ins(), **values)
        weights = tmp_path / "cpu/model.safetensors"
        flags = {"weights": weights, "prompt": "To be", "tokens": 12, "device": device}
        texts.append(rig.halay("generate", env=rig.stand_ins(), **flags).out)
    assert agree(tmp_path / "cuda", tmp_path / "cpu")
    assert texts[0] == texts[1]
    assert len(texts[0]) > 12


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", ["gpt-mini", rig.EXAMPLES / "transformer.toml"], ids=["gpt", "llama"]
)
def test_a_transformer_trains_in_bfloat16_as_on_the_cpu(model, tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("To be or not to be, or to go. " * 20)
    values = {"model": model, "data": text, "ranks": 3, "window": 9, "precision": "bf16"}
    values |= {"global_batch": 4, "steps": 4, "warmup_steps": 0, "no_eval": True}
    for device in "cpu", "cuda":
        rig.train(out=tmp_path / device, device=device, env=rig.stand_ins(), **values)
    losses = rig.losses(tmp_path / "cuda")
    assert losses == pytest.approx(rig.losses(tmp_path / "cpu"), abs=5e-3)
    assert losses[0] - min(losses) > 0.1


def test_ranks_pin_by_local_rank_within_the_visible_gpus(data, out):
    log = rig.run(train_line(data, out, steps=1), 3, rig.stand_ins(gpus="5,2,7,1")).log
    assert pinned_gpus(log) == [("0", "0", "5"), ("1", "1", "2"), ("2", "2", "7")]


def test_tasks_that_each_see_one_gpu_as_number_0_do_not_share_it(data, out):
    own_gpu = with_variable("CUDA_VISIBLE_DEVICES", "$((r + 4))")
    log = rig.run([*own_gpu, *train_line(data, out, steps=1)], 3, rig.stand_ins()).log
    assert pinned_gpus(log) == [("0", "0", "4"), ("1", "0", "5"), ("2", "0", "6")]
    assert "through NCCL" in log


def test_one_gpu_under_two_numbers_is_shared(data, out):
    crossed = with_variable("CUDA_VISIBLE_DEVICES", "$((3 - r)),$((2 + r))")
    log = rig.run([*crossed, *train_line(data, out, steps=1)], 2, rig.stand_ins()).log
    assert pinned_gpus(log) == [("0", "0", "3"), ("1", "1", "3")]
    assert "ranks 0 and 1 share a GPU" in log


def test_a_rank_without_a_gpu_joins_in_under_auto_and_is_refused_under_cuda(data, on_cpu, out):
    some = with_variable("CUDA_VISIBLE_DEVICES", "$((r == 1 ? 9 : r))")
    refused = rig.run([*some, *train_line(data, out, device="cuda")], 3, rig.stand_ins(), status=2)
    assert len(refused.errors) == 1
    assert re.match(
        "rank 1 on .*no GPU is visible with CUDA_VISIBLE_DEVICES='9'", refused.errors[0]
    )
    assert not out.exists()

    log = rig.run([*some, *train_line(data, out)], 3, rig.stand_ins()).log
    assert "warning: using the CPU of" in log
    assert "rank 1 has no GPU" in log
    assert agree(out, on_cpu)


def test_a_checkpoint_moves_between_cpu_and_gpu(data, on_cpu, out):
    for steps, device, ranks in [(3, "cuda", 2), (8, "cpu", 3), (12, "cuda", None)]:
        rig.run(train_line(data, out, steps=steps, device=device), ranks, rig.stand_ins())
    assert rig.losses(out) == pytest.approx(rig.losses(on_cpu), abs=1e-5)


def test_precision_and_determinism(data, on_cpu, tmp_path):
    cases = {"a": {}, "b": {}, "tf32": {"precision": "tf32"}, "free": {"no_deterministic": True}}
    for name, changes in cases.items():
        rig.run(train_line(data, tmp_path / name, **changes), env=rig.stand_ins())
    assert all_losses(tmp_path / "a") == all_losses(tmp_path / "b")
    assert all_losses(tmp_path / "a") != all_losses(tmp_path / "free")
    assert not agree(tmp_path / "tf32", on_cpu)
    assert rig.losses(tmp_path / "tf32")[:3] == pytest.approx(rig.losses(on_cpu)[:3], abs=5e-3)


@pytest.mark.parametrize("gpus", ["0,1", "0"], ids=["nccl", "staged"])
def test_a_step_neither_allocates_nor_blocks_in_cuda(gpus, data, tmp_path):
    def calls(steps):
        trace = tmp_path / f"trace-{steps}"
        line = train_line(data, tmp_path / str(steps), global_batch=2, steps=steps)
        rig.run(line, 2, rig.stand_ins(gpus=gpus) | {"HALAY_STAND_IN_TRACE": trace})
        return collections.Counter(trace.read_text().splitlines())

    few = calls(2)
    assert min(few["allocate"], few["synchronize"], few["choose algorithm"]) > 0
    assert (few["nccl finalize"], few["nccl abort"]) == (2 if gpus == "0,1" else 0, 0)
    assert calls(15) == few


def assert_saved_whole_steps(out, line, folder):
    """The survivors' checkpoint must be the one that a healthy job saves at that step."""
    step = last_checkpoint(out)
    healthy = [folder / "healthy" if word == str(out) else word for word in line]
    rig.run([*healthy, "--checkpoint-every", step, "--keep", 99], 3, rig.stand_ins())
    saved, expected = (
        load_file(run / f"checkpoints/step-{step}.safetensors") for run in (out, folder / "healthy")
    )
    assert saved.keys() == expected.keys()
    assert [name for name in saved if (saved[name] != expected[name]).any()] == []


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("stall", "^no answer through NCCL for 4 s during allreduce: every rank has come to it"),
        ("busy", "^no answer (from|through NCCL .*: the GPU of) rank 1 on "),
        ("freeze", "^no answer .*from rank 1 on .* frozen"),
        ("error", "NCCL failed"),
        ("refusal", "NCCL failed"),
    ],
)
def test_a_fault_in_nccl_aborts_it_and_ends_the_job(fault, message, data, out, tmp_path):
    faulty = with_variable("HALAY_STAND_IN_NCCL_FAULT", f"$([ $r = 1 ] && echo {fault})")
    environment = rig.stand_ins() | {"HALAY_STAND_IN_TRACE": tmp_path / "trace"}
    line = train_line(data, out, timeout=60 if "failed" in message else 4, global_batch=3)
    outcome = rig.run([*faulty, *line], 3, environment, status=1)
    assert re.search(message, outcome.errors[0])
    assert "stand-in:" not in outcome.log
    assert "nccl abort" in (tmp_path / "trace").read_text()
    assert_saved_whole_steps(out, line, tmp_path)


def test_a_stall_is_found_while_the_host_is_blocked_in_a_launch(out, tmp_path):
    # Images of full size give two buckets, with kernels to launch between their collectives.
    data = write_fashion(tmp_path, train=36, test=11)
    faulty = with_variable("HALAY_STAND_IN_NCCL_FAULT", "$([ $r = 1 ] && echo stall)")
    environment = rig.stand_ins() | {"HALAY_STAND_IN_FULL_QUEUE": 1}
    environment |= {"HALAY_STAND_IN_NCCL_FAULT_AT": 18}  # This is the first bucket of step 5.
    line = train_line(data, out, timeout=4, global_batch=3, accumulate=1)
    outcome = rig.run([*faulty, *line], 3, environment, status=1)
    assert outcome.errors[0].startswith("no answer ")
    assert "stand-in:" not in outcome.log
    # Only the abort frees the host, and it lets the GPU update by undefined gradients.
    assert "cannot save its last step: its GPU has gone on" in outcome.log


def test_running_out_of_memory_says_what_to_do(data, out):
    environment = rig.stand_ins() | {"HALAY_STAND_IN_LARGEST_ALLOCATION": 40 << 20}
    line = [rig.HALAY, "bench", "train", "--model", "mnist-cnn", "--batch", 500]
    assert "raise --accumulate" in rig.run(line, env=environment, status=1).errors[0]


@pytest.mark.parametrize("fault", ["no_wait_before", "no_wait_after"])
def test_the_stand_ins_catch_a_removed_wait(fault, data, on_cpu, out):
    line = [*rig.launcher(2), *train_line(data, out)]
    outcome = rig.finish(rig.start(line, rig.stand_ins(fault, "cuda")))
    assert "through NCCL" in outcome.log
    assert "not finite" in outcome.log or not agree(out, on_cpu)


@pytest.mark.parametrize(
    ("fault", "case"),
    [
        ("swapped_operand", "max pooling*"),
        ("swapped_factors", "matrix product"),
        ("tf32_by_default", "convolution*"),
    ],
)
def test_the_stand_ins_catch_a_wrong_argument(fault, case):
    line = [rig.BUILD / "tests/conformance", "cuda", "--abort", case]
    assert "relative_error" in rig.run(line, env=rig.stand_ins(fault), status=1).out


@pytest.mark.parametrize(("fault", "status"), [("cuda", 0), ("swapped_operand", 1)])
def test_whole_models_are_compared_with_the_cpu_in_each_precision(fault, status):
    line = [rig.BUILD / "tests/model_conformance", "cuda", 2, "mnist-cnn"]
    report = rig.run(line, env=rig.stand_ins(fault), status=status).out
    assert report.count("DIFFERS:" if status else "agrees:") == 4


def test_the_program_links_no_nvidia_library():
    libraries = subprocess.check_output(["ldd", rig.HALAY], text=True)
    assert "libhalay_core" in libraries
    assert not re.search("libcuda|libcudnn|libcublas|libnccl", libraries)


def test_a_host_without_a_gpu_loads_no_gpu_library(data, out):
    log = rig.run(train_line(data, out, steps=1), env={"LD_DEBUG": "files"}).log
    assert "libhalay_core" in log
    assert "libhalay_cuda" not in log


def test_a_build_without_the_module_says_so(data, out):
    line = train_line(data, out, device="cuda")[1:]
    message = rig.refusal(line, line, env={"HALAY_MODULE_PATH": out.parent})
    assert message.startswith("--device cuda: libhalay_cuda.so is not in")


def real_module(name):
    path = rig.BUILD / "lib" / f"libhalay_{name}.so"
    if not path.exists():
        pytest.skip(f"the build has no {name} module")
    return path


@pytest.mark.parametrize(("name", "entry"), [("cuda", "open_gpu"), ("nccl", "connect_nccl")])
def test_the_real_modules_load_with_all_symbols_bound(name, entry):
    assert hasattr(ctypes.CDLL(str(real_module(name)), os.RTLD_NOW), f"halay_{entry}")


def test_the_real_module_says_why_it_has_no_gpu(data, out):
    real_module("cuda")
    line = train_line(data, out, device="cuda")[1:]
    assert re.match("--device cuda: (there is no NVIDIA driver|no GPU is)", rig.refusal(line, line))


@pytest.mark.parametrize("ranks", [None, 2])
def test_training_on_a_real_gpu(ranks, data, on_cpu, out):
    line = [*rig.launcher(ranks), *train_line(data, out, device="cuda")]
    outcome = rig.finish(rig.start(line, REAL_GPUS))
    if outcome.status == 2 and "--device cuda:" in outcome.log:
        pytest.skip(outcome.errors[0])
    assert outcome.status == 0, outcome.log
    assert all_losses(out) == pytest.approx(all_losses(on_cpu), abs=1e-4)
