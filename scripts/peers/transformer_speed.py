"""Measures PyTorch's training speed on a model of `transformers`, and prints a line of JSON.

scripts/benchmark runs this with the settings that suit PyTorch best. Under torchrun it uses DDP.
A sample is one window of tokens, or one image. No model here has dropout.
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers as hf

import measuring


@dataclass(frozen=True)
class Workload:
    """One benchmark case. `batch` is per rank, and `window` is 0 for images."""

    build: Callable[[], Any]
    batch: int
    window: int = 0


def gpt(vocabulary: int, context: int, width: int, layers: int, heads: int) -> Any:
    config = hf.GPT2Config(
        vocab_size=vocabulary,
        n_positions=context,
        n_embd=width,
        n_layer=layers,
        n_head=heads,
        use_cache=False,
        resid_pdrop=0.0,
        embd_pdrop=0.0,
        attn_pdrop=0.0,
        bos_token_id=0,
        eos_token_id=0,
        activation_function="gelu_pytorch_tanh",  # This is GPT-2's function, as one kernel.
    )
    return hf.GPT2LMHeadModel(config)


def smollm2() -> Any:
    config = hf.LlamaConfig(
        vocab_size=49152,
        hidden_size=576,
        intermediate_size=1536,
        num_hidden_layers=30,
        num_attention_heads=9,
        num_key_value_heads=3,
        tie_word_embeddings=True,
        use_cache=False,
    )
    return hf.LlamaForCausalLM(config)


WORKLOADS = {
    "gpt-mini": Workload(lambda: gpt(65, 64, 128, 4, 4), batch=12, window=64),
    "gpt2": Workload(lambda: gpt(50257, 1024, 768, 12, 12), batch=2, window=256),
    "smollm2-135m": Workload(smollm2, batch=2, window=256),
    "vit-base": Workload(
        lambda: hf.ViTForImageClassification(hf.ViTConfig(num_labels=1000)), batch=2
    ),
}


def fully_sharded(model: Any, device: str) -> Any:
    """Wraps each block in FSDP2, and then the rest of the model."""
    api: Any = torch.distributed
    if not api.is_initialized():
        api.init_process_group("nccl" if device == "cuda" else "gloo")
    mesh = api.device_mesh.init_device_mesh(device, (api.get_world_size(),))
    fsdp = importlib.import_module("torch.distributed.fsdp")
    for blocks in [each for each in model.modules() if isinstance(each, torch.nn.ModuleList)]:
        for block in blocks:
            fsdp.fully_shard(block, mesh=mesh)
    return fsdp.fully_shard(model, mesh=mesh)


def main() -> None:
    parser = measuring.common_parser(__doc__, WORKLOADS)
    parser.add_argument("--window", type=int, help="tokens per sample (default: the workload's)")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--fsdp", action="store_true", help="use FSDP2 in place of DDP")
    options = parser.parse_args()
    measuring.set_up(options)

    work = WORKLOADS[options.model]
    model = work.build().to(options.device)
    batch = options.batch or work.batch
    if work.window:
        inputs = torch.randint(model.config.vocab_size, (batch, options.window or work.window))
        labels = torch.randint(model.config.vocab_size, inputs.shape)
    else:
        inputs, labels = torch.rand(batch, 3, 224, 224), torch.randint(1000, (batch,))
    inputs, labels = inputs.to(options.device), labels.to(options.device)
    api: Any = torch
    model = (fully_sharded if options.fsdp else measuring.distributed)(model, options.device)
    optimizer = api.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    on_gpu = options.device == "cuda"
    forward = api.compile(model) if options.compile and not on_gpu else model

    def loss_of(samples: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        # The logits get no name, which would keep them in memory during backward.
        return torch.nn.functional.cross_entropy(
            forward(samples).logits.flatten(0, -2), targets.flatten()
        )

    # On a GPU the loss is compiled too, which spares a float32 copy of the logits.
    score = api.compile(loss_of, mode="reduce-overhead") if options.compile and on_gpu else loss_of

    def step() -> None:
        optimizer.zero_grad()
        with measuring.autocast(options):
            loss = score(inputs, labels)
        loss.backward()
        api.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    measuring.print_speed(step, batch, options)


if __name__ == "__main__":
    main()
