"""The residual connection and norm around every sub-layer (section 3.1 of the paper)."""

from jaxformer.model.layers import Component, Dropout, HiddenStates, Norm


class Residual(Component):
    """Use as `x = residual.add(x, sublayer(residual.read(x)))`.

    Post-norm, as in the paper:  norm(x + dropout(sublayer(x)))
    Pre-norm, easier to train:   x + dropout(sublayer(norm(x)))
    """

    def setup(self) -> None:
        self.norm = Norm(self.config, self.ops, feeds_linear=self.config.norm == "pre")
        self.dropout = Dropout(self.config.dropout, self.ops)

    def read(self, x: HiddenStates) -> HiddenStates:
        return self.norm(x) if self.config.norm == "pre" else x

    def add(self, x: HiddenStates, update: HiddenStates) -> HiddenStates:
        x = self.ops.residual_add(x, self.dropout(update))
        return x if self.config.norm == "pre" else self.norm(x)
