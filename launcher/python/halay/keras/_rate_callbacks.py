"""The callbacks that set the learning rate."""

from collections.abc import Callable
from typing import Any

import keras

from halay._job_api import rank, size
from halay.keras._distributed import inner_of


def _rate_of(optimizer: Any) -> float:
    return float(keras.ops.convert_to_numpy(optimizer.learning_rate))


class LearningRateScheduleCallback(keras.callbacks.Callback):
    """Sets the rate to `initial_lr * multiplier(epoch)`, from `start_epoch` until `end_epoch`.

    A number m stands for `m ** (epoch - start_epoch)`. Without `staircase`, the rate is set before
    each batch, from a fractional epoch. `momentum_correction` scales the optimizer's momentum with
    the rate, since Keras keeps the rate within it.
    """

    def __init__(
        self,
        initial_lr: float,
        multiplier: float | Callable[[float], float],
        start_epoch: int = 0,
        end_epoch: int | None = None,
        staircase: bool = True,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
    ) -> None:
        super().__init__()
        if initial_lr is None:
            raise ValueError("initial_lr is required")
        self.initial_lr = initial_lr
        self.multiplier = multiplier
        self.start_epoch = start_epoch
        self.end_epoch = end_epoch
        self.staircase = staircase
        self.momentum_correction = momentum_correction
        self.steps_per_epoch = steps_per_epoch
        self._epoch = 0

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        has_ended = self.end_epoch is not None and self._epoch >= self.end_epoch
        if self._epoch < self.start_epoch or has_ended or (self.staircase and batch > 0):
            return
        epoch = self._epoch if self.staircase else self._epoch + batch / self._steps()
        given = self.multiplier
        factor = given(epoch) if callable(given) else given ** (epoch - self.start_epoch)
        self._set_rate(self.initial_lr * factor)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if logs is not None:
            logs["lr"] = _rate_of(self.model.optimizer)

    def _steps(self) -> int:
        if not (steps := self.steps_per_epoch or self.params.get("steps")):
            raise ValueError(
                f"the data has no length, so {type(self).__name__} needs steps_per_epoch"
            )
        return int(steps)

    def _set_rate(self, rate: float) -> None:
        optimizer = inner_of(self.model.optimizer)
        earlier = _rate_of(optimizer)
        optimizer.learning_rate = rate
        if not self.momentum_correction or not getattr(optimizer, "momentum", 0) or earlier == 0:
            return
        # A traced step has frozen the `momentum` setting, so the velocities are scaled instead.
        velocities = getattr(optimizer, "momentums", None) or getattr(optimizer, "_momentums", [])
        for velocity in velocities if _rate_of(optimizer) != earlier else ():
            velocity.assign(velocity * (rate / earlier))


class LearningRateWarmupCallback(LearningRateScheduleCallback):
    """Raises the rate from `initial_lr / size()` to `initial_lr`, batch by batch."""

    def __init__(
        self,
        initial_lr: float,
        warmup_epochs: int = 5,
        momentum_correction: bool = True,
        steps_per_epoch: int | None = None,
        verbose: int = 0,
    ) -> None:
        def multiplier(epoch: float) -> float:
            progress = (epoch + 1 / self._steps()) / warmup_epochs
            return (1 + progress * (size() - 1)) / size()

        super().__init__(
            initial_lr, multiplier, 0, warmup_epochs, False, momentum_correction, steps_per_epoch
        )
        self.verbose = verbose

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_end(epoch, logs)
        if self.verbose and epoch + 1 == self.end_epoch and rank() == 0:
            rate = _rate_of(self.model.optimizer)
            print(f"\nEpoch {epoch + 1}: the warm-up has ended at a learning rate of {rate:g}.")
