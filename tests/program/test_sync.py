"""--sync-every against the same arithmetic in PyTorch."""

import copy

import pytest

import jobs
import oracle
import rig
from idx_files import TRAIN_IMAGES, TRAIN_LABELS, fashion
from oracle import torch

MLP = {"model": rig.EXAMPLES / "mlp.toml", "set": "width=20"}
METHODS = ["average", "momentum", "elastic"]
flat = torch.nn.utils.parameters_to_vector


def train_replicas(start, method):
    """Simulates 7 steps on 3 ranks of 4 samples each, with an exchange after every second step.

    Returns the losses and the mean of the replicas' weights.
    """
    inputs = oracle.images(fashion(TRAIN_IMAGES)[:62]).split(12)
    targets = oracle.labels(fashion(TRAIN_LABELS)[:62]).split(12)
    replicas = [copy.deepcopy(start) for _ in range(3)]
    optimizers = [torch.optim.SGD(each.parameters(), 0.1, momentum=0.5) for each in replicas]
    anchor = torch.nn.Parameter(flat(start.parameters()).detach())
    outer = {
        "average": torch.optim.SGD([anchor], 1),
        "momentum": torch.optim.SGD([anchor], 0.7, momentum=0.5, nesterov=True),
        "elastic": torch.optim.SGD([anchor], 0.9),
    }[method]
    losses = []
    for step in range(7):
        batch = inputs[step % 6], targets[step % 6]
        losses.append(0)
        for replica, optimizer, x, y in zip(
            replicas, optimizers, *(b.tensor_split(3) for b in batch), strict=True
        ):
            if len(y) == 0:
                continue
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(replica(x), y)
            loss.backward()
            optimizer.step()
            losses[-1] += loss.item() * len(y) / len(batch[0])
        if step % 2 == 1:
            weights = torch.stack([flat(each.parameters()).detach() for each in replicas])
            pulled = weights + 0.9 / 3 * (anchor.detach() - weights)
            anchor.grad = anchor.detach() - weights.mean(0)
            outer.step()
            for replica, own in zip(replicas, pulled, strict=True):
                new = own if method == "elastic" else anchor.detach()
                torch.nn.utils.vector_to_parameters(new.clone(), replica.parameters())
    return losses, sum(flat(each.parameters()) for each in replicas) / 3


@pytest.mark.parametrize("method", METHODS)
def test_each_method_follows_pytorch_and_resumes_exactly(method, small_data, tmp_path, out):
    torch.manual_seed(1)
    init = oracle.save(oracle.mlp(20, 2), tmp_path / "init.safetensors")
    values = MLP | {"data": small_data, "init": init, "no_shuffle": True, "no_dropout": True}
    values |= {"optimizer": "sgd", "lr": 0.1, "momentum": 0.5, "global_batch": 12}
    values |= {"sync_every": 2, "sync": method, "ranks": 3}
    rig.train(out=out, steps=7, **values)

    losses, mean = train_replicas(oracle.load(oracle.mlp(20, 2), init), method)
    assert rig.losses(out) == pytest.approx(losses, abs=1e-5)
    saved = oracle.load(oracle.mlp(20, 2), out / "model.safetensors")
    assert (flat(saved.parameters()) - mean).abs().max() < 1e-5

    for steps in 3, 7:
        rig.train(out=tmp_path / "resumed", steps=steps, **values)
    jobs.assert_same_run(tmp_path / "resumed", out)


def test_a_period_of_one_is_ordinary_training(tiny_data, tmp_path):
    # A batch of 7 splits unevenly, and an epoch's last batch leaves two ranks without a sample.
    values = {"data": tiny_data, "optimizer": "sgd", "lr": 0.05, "global_batch": 7, "steps": 10}
    rig.train(out=tmp_path / "plain", **values)
    rig.train(out=tmp_path / "local", sync_every=1, ranks=3, **values)
    assert rig.losses(tmp_path / "local") == pytest.approx(rig.losses(tmp_path / "plain"), abs=1e-5)

    log = rig.train(out=tmp_path / "local", ranks=2, **values | {"steps": 12}).log
    assert "the rank count has changed" in log
    assert len(rig.losses(tmp_path / "local")) == 12


def test_it_is_the_same_on_pretend_gpus(tiny_data, tmp_path):
    values = MLP | {"data": tiny_data, "global_batch": 9, "steps": 7, "ranks": 3}
    values |= {"optimizer": "sgd", "lr": 0.1, "sync_every": 2, "sync": "momentum"}
    rig.train(out=tmp_path / "cpu", **values)
    rig.train(out=tmp_path / "gpu", device="cuda", env=rig.stand_ins(), **values)
    assert rig.losses(tmp_path / "gpu") == pytest.approx(rig.losses(tmp_path / "cpu"), abs=1e-5)


def test_a_method_needs_a_period(tiny_data, out):
    outcome = rig.train(data=tiny_data, out=out, sync="elastic", status=2)
    assert outcome.errors == ["--sync needs --sync-every"]
