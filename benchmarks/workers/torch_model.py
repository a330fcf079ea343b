"""jaxformer's pre-norm Transformer in PyTorch, with fused projections."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace as Config
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

IGNORE_INDEX = -100
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "swish": functional.silu,
}


class Sentences(NamedTuple):
    tokens: Tensor
    segments: Tensor
    positions: Tensor


class Attention(nn.Module):
    def __init__(self, config: Config, cross: bool = False) -> None:
        super().__init__()
        self.config, width = config, config.n_embd
        self.norm = nn.LayerNorm(width, config.norm_eps)
        self.input_projection = nn.Linear(width, width if cross else 3 * width, config.bias)
        self.memory_projection = nn.Linear(width, 2 * width, config.bias) if cross else None
        self.output_projection = nn.Linear(width, width, config.bias)

    def forward(self, x: Tensor, mask: Tensor | None, memory: Tensor | None = None) -> Tensor:
        """`mask=None` selects the causal mask."""
        parts = self._split_heads(self.input_projection(self.norm(x)))
        if self.memory_projection is not None:
            parts += self._split_heads(self.memory_projection(memory))
        heads = self._attend(*parts, mask=mask).transpose(1, 2).flatten(2)
        return x + functional.dropout(self.output_projection(heads), self.config.dropout)

    def _split_heads(self, x: Tensor) -> list[Tensor]:
        parts = x.split(self.config.n_embd, dim=-1)
        return [part.unflatten(-1, (self.config.n_head, -1)).transpose(1, 2) for part in parts]

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
        rate = self.config.attention_dropout
        if self.config.attention == "sdpa":
            return functional.scaled_dot_product_attention(
                queries, keys, values, mask, rate, is_causal=mask is None
            )
        scores = (queries * queries.shape[-1] ** -0.5) @ keys.mT
        scores = scores + (
            to_additive_mask(make_causal_mask(queries), scores.dtype) if mask is None else mask
        )
        return functional.dropout(scores.softmax(-1), rate) @ values


class Layer(nn.Module):
    def __init__(self, config: Config, cross: bool) -> None:
        super().__init__()
        self.config = config
        self.self_attention = Attention(config)
        self.cross_attention = Attention(config, cross=True) if cross else None
        self.norm = nn.LayerNorm(config.n_embd, config.norm_eps)
        self.up_projection = nn.Linear(config.n_embd, config.ff_dim, config.bias)
        self.down_projection = nn.Linear(config.ff_dim, config.n_embd, config.bias)

    def forward(self, x: Tensor, mask: Tensor | None, *cross: Tensor) -> Tensor:
        x = self.self_attention(x, mask)
        if self.cross_attention is not None:
            x = self.cross_attention(x, *cross)
        hidden = ACTIVATIONS[self.config.activation](self.up_projection(self.norm(x)))
        return x + functional.dropout(self.down_projection(hidden), self.config.dropout)


class Transformer(nn.Module):
    """Besides the model's settings, `config` has `attention`, `packed`, `dtype` and `smoothing`."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config, width = config, config.n_embd
        self.table = nn.Parameter(torch.randn(config.vocab_size, width) * width**-0.5)
        angles = torch.arange(config.block_size)[:, None] / 1e4 ** (
            torch.arange(0, width, 2) / width
        )
        self.sinusoids = nn.Buffer(torch.cat([angles.sin(), angles.cos()], dim=1))
        self.encoder = nn.ModuleList(Layer(config, False) for _ in range(config.n_layer))
        self.decoder = nn.ModuleList(Layer(config, True) for _ in range(config.n_decoder_layer))
        self.encoder_norm = nn.LayerNorm(width, config.norm_eps)
        self.decoder_norm = nn.LayerNorm(width, config.norm_eps)

    def compile_submodules(self) -> None:
        """All layers of a stack share one compiled graph, which saves minutes of compilation."""
        for layer in (*self.encoder, *self.decoder):
            layer.compile(dynamic=False)
        for name in ("embed", "compute_loss"):
            setattr(self, name, torch.compile(getattr(self, name), dynamic=False))

    def forward(self, source: Sentences, target: Sentences, labels: Tensor) -> Tensor:
        dtype = self.config.dtype
        source_mask = to_additive_mask(make_segment_mask(source, source), dtype)
        cross_mask = to_additive_mask(make_segment_mask(target, source), dtype)
        memory, x = self.embed(source, target)
        target_mask = None
        if self.config.packed:
            target_mask = to_additive_mask(
                make_segment_mask(target, target) & make_causal_mask(x), dtype
            )
        for layer in self.encoder:
            memory = layer(memory, source_mask)
        memory = self.encoder_norm(memory).to(dtype)
        for layer in self.decoder:
            x = layer(x, target_mask, cross_mask, memory)
        return self.compute_loss(x, labels)

    def embed(self, *sides: Sentences) -> list[Tensor]:
        scale, rate = self.config.n_embd**0.5, self.config.dropout
        return [
            functional.dropout(
                functional.embedding(side.tokens, self.table) * scale
                + self.sinusoids[side.positions],
                rate,
            )
            for side in sides
        ]

    def compute_loss(self, x: Tensor, labels: Tensor) -> Tensor:
        logits = functional.linear(self.decoder_norm(x).flatten(0, 1), self.table)
        return functional.cross_entropy(
            logits,
            labels.flatten(),
            ignore_index=IGNORE_INDEX,
            label_smoothing=self.config.smoothing,
        )


def make_segment_mask(queries: Sentences, keys: Sentences) -> Tensor:
    return queries.segments[:, None, :, None] == keys.segments[:, None, None, :]


def make_causal_mask(x: Tensor) -> Tensor:
    return torch.ones(x.shape[-2], x.shape[-2], dtype=torch.bool, device=x.device).tril()


def to_additive_mask(mask: Tensor, dtype: torch.dtype) -> Tensor:
    """The mask value is finite, so that a fully masked query gives no NaN."""
    return torch.where(mask, 0.0, -1e4).to(dtype)
