"""Every setting, with its default, its range and its meaning. `Config()` is Transformer-Base."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

MIN_VOCAB_SIZE = 300

Count = Annotated[int, Field(ge=1)]
Natural = Annotated[int, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Language = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")]
_LANGUAGE_IN_PAIR = r"([A-Za-z][A-Za-z0-9_]*(?:-(?:[A-Z]{2}|[A-Z][a-z]{3}|[0-9]{3}))*)"
PAIR_PATTERN = f"^{_LANGUAGE_IN_PAIR}-{_LANGUAGE_IN_PAIR}$"
Pairs = tuple[Annotated[str, Field(pattern=PAIR_PATTERN)], ...]
Precision = Literal["auto", "float32", "bfloat16", "int8"]
Implementation = Literal["auto", "reference", "cpu", "gpu"]

LORA_LEARNING_RATE = 3e-3


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class Download(Section):
    url: str
    """The address that the file names are appended to."""
    sha256: dict[str, str]
    """Each file's name and checksum."""


class ExtraCorpus(Section):
    path: str
    """As `data.path`."""
    weight: Positive = 1.0
    """As `data.weight`."""
    pairs: Pairs = ()
    """As `data.pairs`; by default the directions of the main corpus."""
    tag: Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")] | None = None
    """Names a token that marks this corpus's sources in training, as for back-translation."""


class DataConfig(Section):
    source: Language = "en"
    """The language to translate from. It selects the file extension or the column."""
    target: Language = "de"
    """The language to translate into."""
    pairs: Pairs = ()
    """Directions for one model, such as `[en-de, de-en]`. They replace `source` and `target`."""
    temperature: Annotated[float, Field(ge=1)] = 2.0
    """Directions are sampled in proportion to their size to the power of 1 / temperature."""
    source_column: str | None = None
    """The source's column name, column number or file extension, if it is not the language."""
    target_column: str | None = None
    """The same for the target."""
    path: str | None = None
    """A directory of aligned files, one file with both languages, or `tfds://NAME`."""
    download: Download | None = None
    """Where to fetch the corpus (`url`, and `sha256` by file name) when there is no `path`."""
    weight: Positive = 1.0
    """This corpus's fraction of its direction's batches, relative to the weights in `extra`."""
    extra: tuple[ExtraCorpus, ...] = ()
    """More training corpora, each with a `path`, and optionally a `weight`, `pairs` and a `tag`."""
    encoding: str = "utf-8"
    """The text encoding of the corpus files."""
    validation_pairs: Count = 1000
    """Pairs held out when the corpus has no validation set; at most a tenth of it."""


class TokenizerConfig(Section):
    path: str | None = None
    """Your own SentencePiece model. Without one, a joint BPE model is trained."""
    vocab_size: Annotated[int, Field(ge=MIN_VOCAB_SIZE)] = 32000
    """Pieces to learn. A small corpus gets fewer."""
    source_prefix: str | None = None
    """The text before each source sentence when fine-tuning a T5; by default the model's own."""


class ModelConfig(Section):
    vocab_size: Count = 32000
    """Rows of the embedding table. Training takes it from the tokenizer."""
    n_layer: Count = 6
    """Encoder layers, and decoder layers unless `n_decoder_layer` is set."""
    n_decoder_layer: Count | None = None
    """Decoder layers. A shallow decoder translates faster."""
    n_head: Count = 8
    """Attention heads."""
    n_embd: Count = 512
    """The model's width."""
    head_dim: Count | None = None
    """The width of a head; `n_embd / n_head` if unset."""
    ff_dim: Count | None = None
    """The feed-forward network's inner width; `4 * n_embd` if unset."""
    activation: Literal["gelu", "gelu_tanh", "relu", "swish"] = "gelu"
    """The feed-forward network's non-linearity."""
    gated: bool = False
    """Multiply the activation by a second projection, as T5 1.1 does."""
    norm: Literal["pre", "post"] = "pre"
    """Normalize each sub-layer's input, or the residual sum as the paper does."""
    norm_type: Literal["layer", "rms"] = "layer"
    """LayerNorm, or RMSNorm (no centering, no bias)."""
    norm_eps: Positive = 1e-5
    """Added to the variance in each norm."""
    positions: Literal["sinusoidal", "learned", "relative", "rotary", "fairseq"] = "sinusoidal"
    """The position encoding; `relative` is T5's bias, `rotary` RoPE, `fairseq` NLLB's sinusoids."""
    embedding_norm: bool = False
    """Normalize the sum of the embeddings and positions, as BART does."""
    relative_buckets: Annotated[int, Field(ge=4)] = 32
    """Buckets of relative positions."""
    relative_max_distance: Count = 128
    """Relative positions beyond this distance share one bucket."""
    bias: bool = True
    """Give the attention and feed-forward projections a bias."""
    tie_output: bool = True
    """Use the embedding table as the output projection."""
    output_bias: bool = False
    """Add a bias to the logits."""
    scale_embeddings: bool = True
    """Multiply embeddings by the square root of the width."""
    scale_attention: bool = True
    """Divide attention scores by the square root of the head width."""
    scale_output: bool = False
    """Divide the decoder's output by the square root of the width, as tied T5 does."""
    block_size: Annotated[int, Field(ge=4)] = 128
    """The maximum length of a source or target sentence in tokens, including EOS."""
    dropout: Fraction = 0.1
    """Dropout on the embeddings and on each sub-layer's output."""
    attention_dropout: Fraction = 0.0
    """Dropout on the attention weights."""

    @property
    def decoder_layers(self) -> int:
        return self.n_decoder_layer or self.n_layer

    @property
    def head_width(self) -> int:
        return self.head_dim or self.n_embd // self.n_head

    @property
    def ff_width(self) -> int:
        return self.ff_dim or 4 * self.n_embd

    @model_validator(mode="after")
    def _check_widths(self) -> Self:
        if self.head_dim is None and self.n_embd % self.n_head:
            raise ValueError(f"n_embd ({self.n_embd}) must be a multiple of n_head ({self.n_head})")
        if self.positions == "sinusoidal" and self.n_embd % 2:
            raise ValueError(f"n_embd ({self.n_embd}) must be even for sinusoidal positions")
        if self.positions == "fairseq" and (self.n_embd % 2 or self.n_embd < 4):
            raise ValueError(
                f"n_embd ({self.n_embd}) must be even and above 2 for fairseq positions"
            )
        if self.positions == "rotary" and self.head_width % 2:
            raise ValueError(f"head_dim ({self.head_width}) must be even for rotary positions")
        if self.relative_max_distance <= self.relative_buckets // 2:
            raise ValueError(
                f"relative_max_distance ({self.relative_max_distance}) must exceed half of "
                f"relative_buckets ({self.relative_buckets})"
            )
        return self


class TrainConfig(Section):
    init_from: str | None = None
    """A model to fine-tune: anything that `--model` takes. It sets the shape and tokenizer."""
    lora_rank: Annotated[int, Field(ge=1, le=1024)] | None = None
    """Freeze the model of `init_from`, and train LoRA adapters of this rank."""
    epochs: Count = 20
    """Passes over the corpus."""
    max_steps: Count | None = None
    """Stop after this many updates, if that comes before the last epoch's end."""
    batch_tokens: Count = 4096
    """Target tokens per update over all devices, padding included."""
    accumulation: Count = 1
    """Split each device's rows into this many microbatches: same result, less memory."""
    remat: bool = False
    """Recompute each layer in the backward pass: same result, less memory, more time."""
    precision: Precision = "auto"
    """The type of matrix products; `auto` is `bfloat16` where the hardware has it."""
    implementation: Implementation = "auto"
    """The implementation of the ops; `auto` is `cpu` on a CPU and `gpu` on an accelerator."""
    seed: Seed = 0
    """Seeds the initial weights, the order of batches and dropout."""
    optimizer: Literal["adamw", "muon"] = "adamw"
    """`muon` orthogonalizes the updates of hidden matrices and leaves the rest to AdamW."""
    lr: Positive = 5e-4
    """The peak learning rate. With `lora_rank`, the default is 0.003."""
    betas: tuple[Fraction, Fraction] = (0.9, 0.98)
    """Adam's decay rates."""
    weight_decay: NonNegative = 0.01
    """Decoupled weight decay, on matrices only."""
    clip_norm: Positive = 1.0
    """Gradients are scaled down to this global norm."""
    warmup_steps: Natural = 500
    """Updates over which the learning rate rises to its peak."""
    schedule: Literal["step", "linear", "inverse_sqrt"] = "step"
    """How the learning rate falls; `linear` reaches zero at the end of the run."""
    decay_epochs: Positive = 5
    """The `step` schedule lowers the rate every so many epochs."""
    decay_rate: Annotated[float, Field(gt=0, le=1)] = 0.5
    """The factor by which the `step` schedule lowers it."""
    fit_schedule: bool = True
    """Shorten a warm-up of over half the run, and start `step` decay after the warm-up."""
    label_smoothing: Fraction = 0.1
    """Probability spread evenly over the vocabulary in the loss."""
    consistency: NonNegative = 0.0
    """R-Drop: pass each batch twice and penalize disagreement with this weight."""
    average_decay: Fraction = 0.0
    """If set, validate and keep a moving average of the weights with this decay per update."""
    patience: Count | None = 10
    """Stop after this many validations without a better model."""
    log_every: Count = 50
    """Updates between lines of metrics."""
    checkpoint_every: Count = 2000
    """Updates between checkpoints; each epoch's end gets one too. Each is validated."""
    keep_checkpoints: Annotated[int, Field(ge=2)] = 2
    """How many of the latest checkpoints to keep, besides the best."""

    @model_validator(mode="before")
    @classmethod
    def _set_lora_defaults(cls, values: Any) -> Any:
        uses_lora = isinstance(values, dict) and values.get("lora_rank")
        return {"lr": LORA_LEARNING_RATE, **values} if uses_lora else values

    @model_validator(mode="after")
    def _check_lora(self) -> Self:
        if self.lora_rank and not self.init_from:
            raise ValueError("lora_rank needs a model to adapt: set train.init_from")
        if self.lora_rank and self.optimizer != "adamw":
            raise ValueError(f"lora_rank needs optimizer=adamw, not {self.optimizer}")
        return self


class DecodeConfig(Section):
    beam: Annotated[int, Field(ge=1, le=64)] = 1
    """Hypotheses kept per sentence; 1 is greedy."""
    n_best: Count = 1
    """Translations returned per line: the best of the beam, or that many samples."""
    length_penalty: NonNegative = 1.0
    """A score is the log-probability divided by the length to this power."""
    length_penalty_offset: NonNegative = 0.0
    """The penalty's base is (offset + length) / (offset + 1); 5 gives the paper's formula."""
    min_length: Count = 1
    """The minimum number of tokens in a translation."""
    max_length: Count | None = None
    """The maximum number of tokens in a translation; unset, twice the source's plus 10."""
    no_repeat_ngram: Natural = 0
    """Forbid any sequence of this many tokens to occur twice; 0 is off."""
    sample: bool = False
    """Sample each token at random instead of searching."""
    temperature: Positive = 1.0
    """Sampling divides the logits by this."""
    top_k: Natural = 0
    """Sample among this many most probable tokens; 0 is all."""
    top_p: Annotated[float, Field(gt=0, le=1)] = 1.0
    """Sample among the most probable tokens that hold this much probability."""
    seed: Seed = 0
    """Seeds the samples."""

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.sample and self.beam > 1:
            raise ValueError(f"choose either sample or a beam above 1, not both (beam={self.beam})")
        if not self.sample and (self.temperature != 1 or self.top_k or self.top_p != 1):
            raise ValueError("temperature, top_k and top_p need sample to be on")
        if not self.sample and self.n_best > self.beam:
            raise ValueError(f"n_best ({self.n_best}) needs a beam at least as wide, or sample")
        if self.max_length is not None and self.min_length > self.max_length:
            raise ValueError(
                f"min_length ({self.min_length}) must not exceed max_length ({self.max_length})"
            )
        return self


class Config(Section):
    data: DataConfig = DataConfig()
    tokenizer: TokenizerConfig = TokenizerConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    decode: DecodeConfig = DecodeConfig()
