"""PyTorch's `join`, which also updates the optimizers of ranks that ran out of data early."""

from halay import _data_movement
from halay._objects import allgather_object, broadcast_object
from halay._process_set import global_process_set, membership_in
from halay.torch._distributed import active_optimizers
from halay.torch._schedulers import only_grad_scaler
from halay.torch._steps import ReducingGradients


def join(device: int = -1) -> int:
    """Contributes zeros to the other ranks' allreduces until all ranks have called `join`.

    Ranks that have missed steps then copy the weights, gradients, optimizer state, schedulers and
    loss scale from a rank that took every step. Returns the rank that called `join` last. If this
    rank has used no GPU yet, `device` names the one for the zeros of an allreduce on GPUs.
    """
    last = _data_movement.join(device)
    coordinator = id(membership_in(global_process_set).coordinator)
    optimizers = {
        number: each for (number, owner), each in active_optimizers.items() if owner == coordinator
    }
    own = {
        number: (optimizer._replica_sync.steps, optimizer._reducer.rounds_done)
        for number, optimizer in optimizers.items()
    }
    everyones = allgather_object(own, "join.progress")
    for number in sorted(set(own).intersection(*everyones)):
        progress = [counts[number] for counts in everyones]
        if min(progress) == max(progress):
            continue
        optimizer, source = optimizers[number], progress.index(max(progress))
        optimizer._replica_sync.catch_up(
            optimizer, source, isinstance(optimizer, ReducingGradients)
        )
        if isinstance(optimizer, ReducingGradients):
            optimizer._broadcast_gradients(source)
        optimizer._replica_sync.steps, optimizer._reducer.rounds_done = max(progress)
        scaler = only_grad_scaler()
        scale = broadcast_object(scaler and scaler.state_dict(), source, "join.scale")
        if scaler and scale:
            scaler.load_state_dict(scale)
    return last
