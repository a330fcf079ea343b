"""The position-wise feed-forward network (section 3.3 of the paper)."""

from functools import partial

import flax.linen as nn

from jaxformer.model.layers import RESIDUAL_GAIN, Component, Dense, HiddenStates


class FeedForward(Component):
    """activation(x W₁ + b₁) W₂ + b₂"""

    @nn.compact
    def __call__(self, x: HiddenStates) -> HiddenStates:
        config, dense = self.config, partial(Dense, self.config, self.ops)
        hidden = self.ops.activation(dense(config.ff_width, name="expand")(x), config.activation)
        if config.gated:
            hidden *= dense(config.ff_width, name="gate")(x)
        return dense(config.n_embd, RESIDUAL_GAIN, name="contract")(hidden)
