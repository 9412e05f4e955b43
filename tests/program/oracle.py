"""Trains and scores a model's twin, which is the same network in PyTorch, in float64."""

import math

import numpy as np
import pytest

torch = pytest.importorskip("torch")
safetensors_numpy = pytest.importorskip("safetensors.numpy")
torch.set_num_threads(1)


def images(array):
    pixels = torch.tensor(array).double().div(255)
    return pixels.unsqueeze(1) if pixels.dim() == 3 else pixels.permute(0, 3, 1, 2).contiguous()


def labels(array):
    return torch.tensor(array).long()


def save(twin, path, dtype=torch.float32):
    state = twin.state_dict()
    arrays = {name: t.to(dtype) if t.is_floating_point() else t for name, t in state.items()}
    safetensors_numpy.save_file({name: t.numpy() for name, t in arrays.items()}, str(path))
    return path


def load(twin, path):
    arrays = safetensors_numpy.load_file(str(path))
    twin = twin.double()
    twin.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()}, strict=True)
    return twin


def mlp(width, depth):
    """Returns the twin of docs/examples/mlp.toml, without dropout."""
    twin = torch.nn.Sequential(torch.nn.Flatten())
    for index in range(depth):
        twin.add_module(f"fc{index + 1}", torch.nn.Linear(width if index else 784, width))
        twin.add_module(f"relu{index + 1}", torch.nn.ReLU())
    twin.add_module("head", torch.nn.Linear(width, 10))
    return twin


def without_dropout(twin):
    for module in twin.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
    return twin


def loss_of(outputs, targets):
    if targets.is_floating_point():
        return torch.nn.functional.mse_loss(outputs.squeeze(1), targets)
    return torch.nn.functional.cross_entropy(outputs, targets)


def train(twin, optimizer, inputs, targets, batch, rates, clip_norm=None):
    """Takes one step for each of `rates`, on batches in file order. Returns the losses."""
    batches = list(zip(inputs.split(batch), targets.split(batch), strict=True))
    losses = []
    for step, rate in enumerate(rates):
        batch_inputs, batch_targets = batches[step % len(batches)]
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        loss = loss_of(twin(batch_inputs), batch_targets)
        loss.backward()
        if clip_norm:
            torch.nn.utils.clip_grad_norm_(twin.parameters(), clip_norm)
        optimizer.step()
        losses.append(loss.item())
    return losses


def score(twin, inputs, targets):
    """Returns the mean loss and the count of right answers."""
    with torch.no_grad():
        logits = twin.eval()(inputs)
    loss = loss_of(logits, targets)
    return loss.item(), (logits.argmax(1) == targets).sum().item()


def largest_difference(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return max((a - b).abs().max().item() for a, b in pairs)


def state(twin):
    """Returns a copy of the twin's tensors by name, as float64 arrays."""
    return {name: tensor.double().numpy().copy() for name, tensor in twin.state_dict().items()}


def relative_error(found, expected):
    """Returns the norm of the difference as a share of the expected norm."""
    assert found.shape == expected.shape
    if not expected.any():
        return math.inf if found.any() else 0
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


def update_errors(before, found, expected):
    """Returns the relative error of each tensor's change from `before`, by name.

    A missing update has an error of 1 and a rate that is 2% off has one of 0.02, however little
    the tensor moves.
    """
    return {
        name: relative_error(found[name] - start, expected[name] - start)
        for name, start in before.items()
    }


def beyond(tolerance, errors):
    """Returns the errors that are not within the tolerance. A NaN is among them."""
    return {name: error for name, error in errors.items() if not error <= tolerance}
