"""Small tasks whose targets are arrays, each as a model file, a twin in PyTorch and data."""

import numpy as np

import oracle
from model_files import Twin, layer, write
from oracle import torch

nn, functional = torch.nn, torch.nn.functional
RANDOM = np.random.default_rng(0)
# Batches of 7, 7 and 2 leave the three ranks uneven shares, and one of them none.
COUNT, BATCH = 16, 7
IMAGES = RANDOM.random((COUNT, 8, 6, 2), np.float32)
SERIES = RANDOM.normal(size=(COUNT, 11, 3)).astype(np.float32)
ROWS = RANDOM.normal(size=(COUNT, 5)).astype(np.float32)


def first(x):
    return x.movedim(-1, 1)


def last(x):
    return x.movedim(1, -1)


def segmentation():
    def forward(m, x):
        down = m.down(first(x)).tanh()
        joined = [m.up(down), functional.interpolate(down, scale_factor=2, mode="bilinear")]
        return last(m.head(torch.cat(joined, 1).sigmoid()))

    layers = [
        layer("convolution", "down", channels=4, stride=2, padding=1),
        layer("tanh", "small"),
        layer("transposed-convolution", "up", channels=5, size=3, padding=1, output_padding=1),
        layer("upsample", "smooth", "small", mode="bilinear"),
        layer("concatenate", None, ["up", "smooth"]),
        layer("sigmoid"),
        layer("convolution", "head", channels="classes", size=1),
    ]
    twin = Twin(
        forward,
        down=nn.Conv2d(2, 4, 3, 2, 1),
        up=nn.ConvTranspose2d(4, 5, 3, 2, 1, 1),
        head=nn.Conv2d(9, 3, 1),
    )
    masks = RANDOM.integers(0, 3, (COUNT, 8, 6), np.uint8)
    return "cross-entropy", layers, twin, IMAGES, masks


def generator():
    def forward(m, x):
        image = m.wide(first(m.spread(x).reshape(-1, 2, 3, 2)))
        return last(functional.interpolate(image, scale_factor=3))

    layers = [
        layer("dense", "spread", outputs=12),
        layer("reshape", shape=[2, -1, 2]),
        layer("transposed-convolution", "wide", channels="classes", bias=False),
        layer("upsample", factor=3),
    ]
    twin = Twin(forward, spread=nn.Linear(5, 12), wide=nn.ConvTranspose2d(2, 3, 2, 2, bias=False))
    return "mse", layers, twin, ROWS, RANDOM.normal(size=(COUNT, 12, 18, 3))


def forecast():
    def forward(m, x):
        return m.head(m.lstm(last(m.filter(first(x))))[0][:, -1])

    layers = [
        layer("convolution-1d", "filter", channels=4, stride=2, padding=3, dilation=2),
        layer("lstm", "lstm", hidden=6, last_only=True),
        layer("dense", "head", outputs="classes"),
    ]
    twin = Twin(
        forward,
        filter=nn.Conv1d(3, 4, 3, 2, 3, 2),
        lstm=nn.LSTM(4, 6, batch_first=True),
        head=nn.Linear(6, 4),
    )
    # halay keeps the sum of the two biases, which therefore moves like one.
    twin.lstm.bias_hh_l0.requires_grad_(False).zero_()
    return "mae", layers, twin, SERIES, RANDOM.normal(size=(COUNT, 4))


def tags():
    layers = [
        layer("convolution-1d", "filter", channels=4, padding="same"),
        layer("global-average-pool"),
        layer("dense", "head", outputs="classes"),
    ]
    twin = Twin(
        lambda m, x: m.head(m.filter(first(x)).mean(2)),
        filter=nn.Conv1d(3, 4, 3, padding=1),
        head=nn.Linear(4, 5),
    )
    return "binary-cross-entropy", layers, twin, SERIES, RANDOM.random((COUNT, 5)) < 0.4


def foreground():
    twin = Twin(lambda m, x: m.head(first(x))[:, 0], head=nn.Conv2d(2, 1, 3, padding=1))
    layers = [layer("convolution", "head", channels="classes", padding="same")]
    return "binary-cross-entropy", layers, twin, IMAGES, RANDOM.random((COUNT, 8, 6))


LOSSES = {
    "cross-entropy": lambda outputs, y: functional.cross_entropy(first(outputs), y.long()),
    "binary-cross-entropy": functional.binary_cross_entropy_with_logits,
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
}
torch.manual_seed(0)
TASKS = {task.__name__: task() for task in [segmentation, generator, forecast, tags, foreground]}


def prepare(task, folder):
    loss, layers, twin, x, y = TASKS[task]
    np.savez(folder / "data.npz", x=x, y=y)
    model = write(folder / "model.toml", *layers, loss=loss)
    return {
        "model": model,
        "data": folder / "data.npz",
        "init": oracle.save(twin, folder / "init.safetensors"),
    }
