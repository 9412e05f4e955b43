"""Trains with Lightning or Hugging Face's Trainer, and compares the result with a plain loop.

Usage: library_trainers.py lightning|trainer BACK_END FOLDER
"""

import sys

import torch
import torch.distributed as dist
from torch import nn

library, backend, folder = sys.argv[1:4]
nodes = int(sys.argv[4]) if sys.argv[4:] else 1
RANKS, ROWS, STEPS = 4 if nodes == 2 else 3, 4, 10
if backend == "halay":
    import halay.torch  # noqa: F401

torch.manual_seed(0)
inputs = torch.randn(RANKS * ROWS * STEPS, 5)
targets = torch.sin(3 * inputs[:, :2])


class Network(nn.Sequential):
    def __init__(self):
        torch.manual_seed(1)
        super().__init__(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 2))

    def forward(self, x, labels):
        return {"loss": nn.functional.mse_loss(super().forward(x), labels)}


def with_lightning(network):
    import lightning
    from lightning.pytorch.strategies import DDPStrategy

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.network = network

        def training_step(self, batch):
            loss = self.network(*batch)["loss"]
            self.log("loss", loss, sync_dist=True)
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.01)

    trainer = lightning.Trainer(
        strategy=DDPStrategy(process_group_backend=backend),
        devices=RANKS // nodes,
        num_nodes=nodes,
        max_epochs=1,
        gradient_clip_val=0.5,
        default_root_dir=folder,
        enable_progress_bar=False,
        use_distributed_sampler=False,
    )
    rows = list(zip(inputs, targets, strict=True))[trainer.global_rank :: RANKS]
    trainer.fit(Module(), torch.utils.data.DataLoader(rows, ROWS))


def with_trainer(network):
    from transformers import Trainer, TrainingArguments

    if backend == "halay":
        dist.init_process_group("halay")
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=ROWS,
        num_train_epochs=1,
        learning_rate=0.01,
        lr_scheduler_type="constant",
        max_grad_norm=0.5,
        train_sampling_strategy="sequential",
        disable_tqdm=True,
    )
    rows = [{"x": x, "labels": y} for x, y in zip(inputs, targets, strict=True)]
    trainer = Trainer(network, arguments, train_dataset=rows, eval_dataset=rows[:17])
    trainer.train()
    assert trainer.state.global_step == STEPS
    assert trainer.predict(rows[:17]).label_ids.shape == (17, 2)


expected = Network()
optimizer = torch.optim.Adam(expected.parameters(), 0.01)
for batch in zip(inputs.chunk(STEPS), targets.chunk(STEPS), strict=True):
    optimizer.zero_grad()
    expected(*batch)["loss"].backward()
    nn.utils.clip_grad_norm_(expected.parameters(), 0.5)
    optimizer.step()

found = Network()
(with_lightning if library == "lightning" else with_trainer)(found)
torch.testing.assert_close(found.state_dict(), expected.state_dict(), rtol=0, atol=2e-5)
dist.all_gather_object(replicas := [None] * RANKS, [each.tolist() for each in found.parameters()])
assert replicas == replicas[:1] * RANKS
print(f"matched on {dist.get_backend()}")
