"""Trains a PyTorch module on a rank of `TorchEstimator`.

Each rank computes the loss of the whole batch, from its own outputs and copies of the others'. Any
loss then gives the one-rank gradient, even one with class weights or one that compares rows.
"""

import copy
import functools
import random
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

import halay.torch as hvd
from halay.spark._columns import BadInput
from halay.spark._epochs import (
    Checkpoints,
    Order,
    Plan,
    describe_model,
    name_of,
    own_share,
    read_batch,
    require_classes,
    require_finite,
    seed_for,
    validation_rows,
)
from halay.spark._host_rows import HostRows
from halay.spark._torch import dump, forward, load, rows_first

_CLASS_LOSSES = (nn.functional.cross_entropy, nn.functional.nll_loss)


def _fitted(label: Tensor, output: Tensor, loss: Any) -> Tensor:
    """Spark's labels are flat, and usually doubles, which PyTorch's losses refuse."""
    if label.numel() == output.numel():
        return label.reshape(output.shape).to(output.dtype)
    if isinstance(loss, nn.CrossEntropyLoss | nn.NLLLoss) or loss in _CLASS_LOSSES:
        if not torch.equal(label.long().to(label.dtype), label):
            raise BadInput("the loss takes class numbers, but a label is a fraction")
        return label.long().reshape(len(output), *output.shape[2:])
    return label


def _weighted(loss: Any, output: Tensor, label: Tensor, weights: Tensor) -> Tensor:
    if hasattr(loss, "reduction"):
        unreduced = copy.copy(loss)
        unreduced.reduction = "none"
    else:
        unreduced = functools.partial(loss, reduction="none")
    terms: Tensor = unreduced(output, label).reshape(len(weights), -1)
    # The loss keeps its own divisor, which may be 1, a count or a sum of class weights.
    with torch.no_grad():
        factor = loss(output, label) / terms.sum() if terms.sum() != 0 else 0
    return (terms.sum(1) * weights).sum() * factor


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _bind(optimizer: torch.optim.Optimizer, model: nn.Module) -> None:
    """A grid over models has one optimizer, which was made for only one of them."""
    own, groups = set(model.parameters()), optimizer.param_groups
    given = [parameter for group in groups for parameter in group["params"]]
    if all(parameter in own for parameter in given):
        return
    if len(groups) > 1 or any(parameter in own for parameter in given):
        raise BadInput("the optimizer has parameters that are not the model's")
    groups[0]["params"] = list(model.parameters())
    optimizer.state.clear()


class _Trainer:
    def __init__(self, objects: dict[str, Any], plan: Plan) -> None:
        self.plan = plan
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        self._layers = [(name, name_of(each)) for name, each in objects["model"].named_modules()]
        self.model = hvd.SyncBatchNorm.convert_sync_batchnorm(objects["model"]).to(self.device)
        losses = _as_list(objects["loss"])
        self.losses = losses * plan.labels if len(losses) == 1 else losses
        if len(self.losses) != plan.labels:
            raise BadInput(f"there are {len(losses)} losses, but label_cols names {plan.labels}")
        for loss in self.losses:
            if isinstance(loss, nn.Module):
                loss.to(self.device)
        self.metrics: list[Callable[..., Any]] = _as_list(objects["metrics"])
        self.transform = objects["transformation_fn"]
        local = objects["optimizer"]
        _bind(local, self.model)
        local.load_state_dict(local.state_dict())  # This moves its state to the device.
        for group in local.param_groups:
            group["lr"] = (group["lr"] if plan.lr is None else plan.lr) * hvd.size()
        self.optimizer = hvd.DistributedOptimizer(
            local,
            self.model.named_parameters(),
            objects["gradient_compression"] or hvd.Compression.none,
            plan.backward_passes_per_step,
        )

    def describe(self) -> dict[str, Any]:
        # Other entries of a group come and go with PyTorch's versions.
        numbers = [
            {key: group[key] for key in ("momentum", "betas", "weight_decay") if key in group}
            for group in self.optimizer.param_groups
        ]
        return {
            "the model": describe_model(
                self._layers, (each.shape for each in self.model.parameters())
            ),
            "the optimizer": [name_of(self.optimizer), *numbers],
            "the loss": list(map(name_of, self.losses)),
        }

    def _whole(self, tensors: list[Tensor], rows: int) -> list[Tensor]:
        """Returns the tensors of all ranks' rows. Only this rank's rows carry a gradient."""
        if len(tensors[0]) == rows:
            return tensors
        first = sum(map(len, np.array_split(np.arange(rows), hvd.size())[: hvd.rank()]))
        wholes = hvd.grouped_allgather([each.detach() for each in tensors], "batch")
        for own, whole in zip(tensors, wholes, strict=True):
            if own.requires_grad:
                part = own.clone()
                # The ranks' gradients are parts of one sum, but the optimizer averages them.
                part.register_hook(lambda gradient: gradient * hvd.size())
                whole[first : first + len(own)] = part
        return list(wholes)

    def score(self, split: list[Any], rows: NDArray[np.int64]) -> tuple[Tensor, list[float]]:
        """Returns a global batch's loss, and a list of its value and each label's metrics."""
        plan, own = self.plan, own_share(rows)
        batch = read_batch(split, own, plan, self.transform)
        outputs = rows_first(
            forward(self.model, batch.features, self.device), len(own), plan.labels
        )
        arrays = batch.labels + ([] if batch.weights is None else [batch.weights])
        given = [torch.from_numpy(array).to(self.device) for array in arrays]
        tensors = self._whole(outputs + given, len(rows))
        total, figures = torch.zeros((), device=self.device), []
        for place, loss in enumerate(self.losses):
            output = tensors[place]
            label = _fitted(tensors[plan.labels + place], output, loss)
            if batch.weights is None:
                value = loss(output, label)
            else:
                value = _weighted(loss, output, label, tensors[-1])
            total = total + value * (plan.loss_weights[place] if plan.loss_weights else 1)
            figures += [float(metric(output.detach(), label)) for metric in self.metrics]
        return total, [total.item(), *figures]

    def run(self, split: list[Any], batches: list[NDArray[np.int64]], trains: bool) -> Any:
        self.model.train(trains)
        passes, sums = self.plan.backward_passes_per_step, np.zeros(1)
        for done, rows in enumerate(batches, 1):
            with torch.set_grad_enabled(trains):
                loss, figures = self.score(split, rows)
            sums = sums + np.multiply(figures, len(rows))
            if not trains:
                continue
            require_finite(figures[0])
            loss.backward()
            if done % passes == 0 or done == len(batches):
                self.optimizer.step()
                self.optimizer.zero_grad()
        mean, *means = (sums / sum(map(len, batches))).tolist()
        given = list(map(name_of, self.metrics))
        names = [f"{name}_{at}" if name in given[:at] else name for at, name in enumerate(given)]
        by_label = np.reshape(means, (self.plan.labels, len(names))).tolist()
        return {
            "loss": mean,
            "all_metrics": [dict(zip(names, row, strict=True)) for row in by_label],
        }


def _validate(trainer: _Trainer, split: list[Any]) -> Any:
    rows, size = validation_rows(split, trainer.plan)
    size *= hvd.size()
    return trainer.run(split, np.split(rows, range(size, len(rows), size)), trains=False)


def train(objects: dict[str, Any], plan: Plan, rows: HostRows, state: Path) -> tuple[Any, ...]:
    """Returns the weights, the history and the size of each output."""
    trainer = _Trainer(objects, plan)
    model, optimizer = trainer.model, trainer.optimizer
    sample = read_batch(rows.train, [0], plan, trainer.transform).features
    with torch.no_grad():
        sizes = [each.numel() for each in forward(model.eval(), sample, trainer.device)]
    require_classes(plan.predictionCol, sizes)
    rates = [float(group["lr"]) for group in optimizer.param_groups]
    checkpoints, history = Checkpoints(state, plan, rows.checksum, rates, trainer.describe()), []
    if saved := checkpoints.load():
        content = load(saved)
        model.load_state_dict(content["model"])
        optimizer.load_state_dict(content["optimizer"])
        history = content["history"]
    has_batch_norm = any(isinstance(each, hvd.SyncBatchNorm) for each in model.modules())
    order = Order(len(rows.train[0]), plan, has_batch_norm)
    optimizer.zero_grad()
    for epoch in range(len(history), plan.epochs):
        for seed in (random.seed, np.random.seed, torch.manual_seed):
            seed(seed_for(plan, epoch))
        batches = [order.batch(epoch, step) for step in range(order.steps_per_epoch)]
        history.append({"epoch": epoch, "train": trainer.run(rows.train, batches, trains=True)})
        if rows.validation:
            history[-1]["validation"] = _validate(trainer, rows.validation)
        if hvd.rank() == 0:
            states = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            checkpoints.save(len(history), dump(states | {"history": history}))
            if plan.verbose:
                print(history[-1], file=sys.stderr)
    return dump(model.state_dict()), history, sizes
