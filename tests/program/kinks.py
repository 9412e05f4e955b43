"""Moves a PyTorch model's initial weights so that one batch's gradients do not depend on rounding.

The gradient jumps where a ReLU's input crosses zero, and where the two largest values of a max
pool's window change places. A CNN has so many such values that some lie within float32's rounding
of a jump, and the processor's instruction set then decides their side. Away from the jumps,
float32 and float64 gradients agree to several digits on every processor.
"""

from oracle import torch

functional = torch.nn.functional

# The least distance from a jump, as a fraction of the layer's root mean square.
MARGIN = 2e-4


def avoid(twin, inputs):
    """Changes biases and filters a little, until `inputs` keep MARGIN from every jump."""
    shifter, hooks, convolution = _BiasShifter(), [], None
    for module in twin.modules():
        if getattr(module, "bias", None) is not None:
            hooks.append(module.register_forward_pre_hook(shifter.note_layer))
        if isinstance(module, torch.nn.Conv2d):
            convolution = module
        if isinstance(module, torch.nn.MaxPool2d):
            hooks.append(convolution.register_forward_hook(_tie_breaker(module)))
    with torch.no_grad(), shifter:
        twin(inputs)
    for hook in hooks:
        hook.remove()


def _root_mean_square(tensor):
    return tensor.square().mean().sqrt()


def _tie_breaker(pool):
    """Returns a hook for the convolution before `pool` that adds noise to filters with a near tie.

    A batch norm or a ReLU may stand between the two, since both keep the order of the values.
    """

    def gaps(output):
        padded = functional.pad(output, [pool.padding] * 4, value=-torch.inf)
        size, stride = pool.kernel_size, pool.stride
        largest = padded.unfold(2, size, stride).unfold(3, size, stride).flatten(4).topk(2).values
        return (largest[..., 0] - largest[..., 1]).amin((0, 2, 3))

    def hook(layer, inputs, output):
        margin, noise = MARGIN * _root_mean_square(output), 0.1 * _root_mean_square(layer.weight)
        tied = torch.arange(layer.out_channels)
        for _ in range(2000):
            tied = tied[gaps(output[:, tied]) < margin]
            if len(tied) == 0:
                return
            layer.weight[tied] += noise * torch.randn_like(layer.weight[tied])
            bias = None if layer.bias is None else layer.bias[tied]
            output[:, tied] = functional.conv2d(
                inputs[0], layer.weight[tied], bias, layer.stride, layer.padding
            )
        raise AssertionError(f"channels {tied.tolist()} of {layer} keep a tie")

    return hook


class _BiasShifter(torch.overrides.TorchFunctionMode):
    """Before each ReLU, shifts the latest layer's bias so that no input is near zero."""

    bias = None

    def note_layer(self, layer, _inputs):
        self.bias = layer.bias

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if getattr(function, "__name__", "") in ("relu", "relu_"):
            self.shift(args[0].movedim(1, -1))
        return function(*args, **(kwargs or {}))

    def shift(self, values):
        scale = _root_mean_square(values)
        rows = values.reshape(-1, values.shape[-1])
        shifts = torch.linspace(-0.1, 0.1, 65) * scale
        distances, best = torch.stack([(rows + each).abs().amin(0) for each in shifts]).max(0)
        assert distances.min() > MARGIN * scale
        self.bias += shifts[best]
        values += shifts[best]
