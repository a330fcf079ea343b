"""Maps tokens to vectors, and vectors to a logit for each token (section 3.4 of the paper)."""

from typing import NamedTuple

import flax.linen as nn
from jaxtyping import Array, Float, Int

from jaxformer.model.layers import Component, HiddenStates


class OutputProjection(NamedTuple):
    """logits = hidden @ kernel + bias"""

    kernel: Float[Array, "d_model vocab"]
    bias: Float[Array, " vocab"] | None


class Embedding(Component):
    """One table for source and target and, with `tie_output`, for the output projection too."""

    def setup(self) -> None:
        config = self.config
        vocab_size, d_model = config.vocab_size, config.n_embd
        normal, zeros = nn.initializers.normal(d_model**-0.5), nn.initializers.zeros
        # To save memory, decoding holds a large table only as `columns`: transposed, as a kernel.
        self.columns: Array | None = self.get_variable("params", "columns")
        if self.columns is None:
            self.table = self.param("table", normal, (vocab_size, d_model))
        if not config.tie_output:
            self.kernel = self.param("kernel", normal, (d_model, vocab_size))
        self.bias = self.param("bias", zeros, (vocab_size,)) if config.output_bias else None

    def __call__(self, tokens: Int[Array, "batch seq_len"]) -> HiddenStates:
        ops, columns = self.ops, self.columns
        x = ops.embed(self.table, tokens) if columns is None else ops.embed_columns(columns, tokens)
        return x * self.config.n_embd**0.5 if self.config.scale_embeddings else x

    def get_output_projection(self) -> OutputProjection:
        if not self.config.tie_output:
            return OutputProjection(self.kernel, self.bias)
        return OutputProjection(self.table.T if self.columns is None else self.columns, self.bias)
