"""The attention weights of one sentence pair."""

import logging
from dataclasses import dataclass
from functools import partial
from io import BytesIO
from typing import TYPE_CHECKING, Any, Literal

import jax
import numpy as np
from jaxtyping import Float

from jaxformer.batch import Batch
from jaxformer.data.packing import pad_pairs
from jaxformer.errors import UserError
from jaxformer.inference.engine import Engine
from jaxformer.inference.requests import DecodeRequest
from jaxformer.model.ensemble import split_members
from jaxformer.model.transformer import Params, Transformer
from jaxformer.saved_model import SavedModel
from jaxformer.translation.batching import clean_lines

if TYPE_CHECKING:
    from matplotlib.figure import Figure

logger = logging.getLogger(__name__)

_MIN_SEQ_LEN = 32


@dataclass(frozen=True)
class AttentionMaps:
    """Each row of weights sums to 1. A target row belongs to the step that predicts that piece."""

    translation: str
    source_pieces: list[str]
    target_pieces: list[str]
    encoder: Float[np.ndarray, "encoder_layers heads source_len source_len"]
    causal: Float[np.ndarray, "decoder_layers heads target_len target_len"]
    cross: Float[np.ndarray, "decoder_layers heads target_len source_len"]

    def get_labels(self, kind: str) -> tuple[list[str], list[str]]:
        """Returns the query pieces (rows) and key pieces (columns) of the field named `kind`."""
        queries = self.source_pieces if kind == "encoder" else self.target_pieces
        return queries, ["<s>", *queries[:-1]] if kind == "causal" else self.source_pieces

    def plot(
        self,
        kind: str = "cross",
        layer: int | None = None,
        head: int | Literal["mean"] | None = "mean",
    ) -> "Figure":
        """Returns heat maps of `kind`; see `draw_heat_maps`."""
        from jaxformer.translation.heat_maps import draw_heat_maps

        return draw_heat_maps(self, kind, layer, head)

    def _repr_png_(self) -> bytes:
        """Jupyter displays this picture."""
        self.plot().savefig(buffer := BytesIO(), format="png")
        return buffer.getvalue()


def compute_attention_maps(
    model: SavedModel, engine: Engine, sentence: str, target: str | None
) -> AttentionMaps:
    """Runs the model on `sentence` and `target`, or on its own translation if that is None."""
    tokenizer, block_size = model.tokenizer, model.config.block_size
    [source_ids] = tokenizer.encode_source([*clean_lines(sentence)])
    _check_length("sentence", source_ids, block_size)
    if target is None:
        request = DecodeRequest(source_ids, tokenizer.forced_ids)
        best = engine.generate([request], model.decode, scores=False)[0][0]
        if best.capped:
            logger.warning("The translation hit max_length and may be truncated.")
        target_ids = [*best.tokens, tokenizer.eos_id]
    else:
        [target_ids] = tokenizer.encode_target([*clean_lines(target)])
        _check_length("target", target_ids, block_size)
    source_len, target_len = len(source_ids), len(target_ids)
    seq_len = max(_MIN_SEQ_LEN, 1 << (max(source_len, target_len) - 1).bit_length())
    batch = pad_pairs([source_ids], [target_ids], tokenizer.start_id, (1, seq_len, seq_len))
    intermediates = _capture_intermediates(engine.transformer, engine.params, batch)

    def stack_layers(module: str, name: str) -> np.ndarray:
        layers = (intermediates[module][f"layers_{i}"] for i in range(len(intermediates[module])))
        return np.concatenate([layer[name]["weights"][0] for layer in layers]).astype(np.float32)

    return AttentionMaps(
        translation=tokenizer.decode([target_ids[:-1]])[0],
        source_pieces=tokenizer.pieces(source_ids),
        target_pieces=tokenizer.pieces(target_ids),
        encoder=stack_layers("encoder", "self_attention")[..., :source_len, :source_len],
        causal=stack_layers("decoder", "self_attention")[..., :target_len, :target_len],
        cross=stack_layers("decoder", "cross_attention")[..., :target_len, :source_len],
    )


def _check_length(name: str, ids: list[int], block_size: int) -> None:
    if len(ids) > block_size:
        raise UserError(f"{name} has {len(ids):,} tokens; this model takes at most {block_size}.")


@partial(jax.jit, static_argnums=0)
def _capture_intermediates(transformer: Transformer, params: Params, batch: Batch) -> Any:
    _, state = transformer.apply({"params": params}, *batch[:2], mutable=["intermediates"])
    return split_members(state["intermediates"])[0]  # The shapes of an ensemble's maps may differ.
