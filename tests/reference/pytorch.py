"""The same model from torch.nn's Transformer layers. It shares no computation with jaxformer."""

import math

import torch
from torch import nn

from jaxformer.saved_model.weights import flatten_params
from tests.reference.inputs import EOS, START, make_padded_batch


class TorchTransformer(nn.Module):
    """Takes the weights of a model with sinusoidal positions. One sentence a row, no dropout."""

    def __init__(self, model):
        super().__init__()
        config = model.config
        width, pre = config.n_embd, config.norm == "pre"
        layer = {
            "d_model": width,
            "nhead": config.n_head,
            "dim_feedforward": config.ff_width,
            "dropout": 0.0,
            "activation": config.activation,
            "batch_first": True,
            "norm_first": pre,
        }
        self.embedding = nn.Embedding(config.vocab_size, width)
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(**layer),
            config.n_layer,
            nn.LayerNorm(width) if pre else None,
            enable_nested_tensor=False,
        )
        self.decoder = nn.TransformerDecoder(
            nn.TransformerDecoderLayer(**layer),
            config.decoder_layers,
            nn.LayerNorm(width) if pre else None,
        )
        self.output = nn.Linear(width, config.vocab_size, bias=config.output_bias)
        if config.tie_output:
            self.output.weight = self.embedding.weight

        params, views = (
            flatten_params(model.params),
            self._map_parameters(lambda weight: weight.data),
        )
        assert params.keys() == views.keys()
        for name, view in views.items():
            view.copy_(torch.tensor(params[name]))

    def forward(self, batch):
        source_padding = torch.tensor(batch.source.segments == 0)
        length = batch.target.tokens.shape[1]
        memory = self.encoder(self._embed(batch.source), src_key_padding_mask=source_padding)
        hidden = self.decoder(
            self._embed(batch.target),
            memory,
            tgt_mask=torch.ones(length, length, dtype=torch.bool).triu(1),
            tgt_key_padding_mask=torch.tensor(batch.target.segments == 0),
            memory_key_padding_mask=source_padding,
        )
        return self.output(hidden)

    def compute_loss(self, batch, smoothing):
        labels = torch.tensor(batch.labels).long()
        labels[torch.tensor(batch.target.segments == 0)] = -100
        return nn.functional.cross_entropy(self(batch).mT, labels, label_smoothing=smoothing)

    @torch.no_grad()
    def decode_greedily(self, source, max_length):
        """With no cache: the whole model runs again for each token."""
        tokens = []
        while len(tokens) < max_length:
            logits = self(make_padded_batch([(source, [*tokens, EOS])]))[0, -1]
            logits[[START] if tokens else [START, EOS]] = -math.inf
            if logits.argmax() == EOS:
                break
            tokens.append(logits.argmax().item())
        return tokens

    def get_weights(self):
        return self._map_parameters(lambda weight: weight.detach().numpy().copy())

    def get_gradients(self):
        return self._map_parameters(lambda weight: weight.grad.numpy().copy())

    def _embed(self, sentences):
        width = self.embedding.embedding_dim
        rates = torch.exp(torch.arange(width // 2) * (-2 * math.log(10000) / width))
        angles = torch.outer(torch.arange(sentences.tokens.shape[1]), rates)
        positions = torch.cat([angles.sin(), angles.cos()], dim=1)
        return self.embedding(torch.tensor(sentences.tokens)) * math.sqrt(width) + positions

    def _map_parameters(self, read):
        arrays = {"embedding/table": read(self.embedding.weight)}
        if self.output.weight is not self.embedding.weight:
            arrays["embedding/kernel"] = read(self.output.weight).T
        if self.output.bias is not None:
            arrays["embedding/bias"] = read(self.output.bias)

        def add_dense(name, weight, bias, rows=slice(None)):
            arrays[f"{name}/kernel"], arrays[f"{name}/bias"] = (
                read(weight)[rows].T,
                read(bias)[rows],
            )

        def add_norm(name, module):
            arrays[f"{name}/norm/scale"] = read(module.weight)
            arrays[f"{name}/norm/bias"] = read(module.bias)

        def add_attention(name, module):
            for index, projection in enumerate(["query", "key", "value"]):
                rows = slice(index * module.embed_dim, (index + 1) * module.embed_dim)
                add_dense(f"{name}/{projection}", module.in_proj_weight, module.in_proj_bias, rows)
            add_dense(f"{name}/out", module.out_proj.weight, module.out_proj.bias)

        for side, stack in [("encoder", self.encoder), ("decoder", self.decoder)]:
            if stack.norm is not None:
                add_norm(side, stack.norm)
            for index, layer in enumerate(stack.layers):
                name = f"{side}/layers_{index}"
                add_attention(f"{name}/self_attention", layer.self_attn)
                add_norm(f"{name}/self_residual", layer.norm1)
                if side == "decoder":
                    add_attention(f"{name}/cross_attention", layer.multihead_attn)
                    add_norm(f"{name}/cross_residual", layer.norm2)
                add_dense(f"{name}/feed_forward/expand", layer.linear1.weight, layer.linear1.bias)
                add_dense(f"{name}/feed_forward/contract", layer.linear2.weight, layer.linear2.bias)
                add_norm(f"{name}/feed_residual", layer.norm3 if side == "decoder" else layer.norm2)
        return arrays
