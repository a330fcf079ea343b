"""Maps a transformers architecture to `Transformer`. Import and export use the same tables."""

import re
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import ValidationError

from jaxformer.config import ModelConfig
from jaxformer.errors import UserError
from jaxformer.files import format_validation_error
from jaxformer.interop.checkpoint import map_tensors
from jaxformer.interop.direction import DirectionRequest
from jaxformer.interop.hf_config import (
    HFConfig,
    check_supported_values,
    find_pad_id,
    get_explicit_settings,
    get_special_token_ids,
    import_decode_config,
)
from jaxformer.interop.repository import Repository
from jaxformer.languages import LanguagePair
from jaxformer.saved_model import SavedModel
from jaxformer.saved_model.mapping import iterate_blocks
from jaxformer.saved_model.vocabulary import extend_embedding
from jaxformer.saved_model.weights import (
    Weights,
    check_weights,
    flatten_params,
    get_parameter_shapes,
    make_params,
)
from jaxformer.tokenizer import Tokenizer


class ModelFamily(ABC):
    name: ClassVar[str]
    """The `model_type` in config.json."""
    architecture: ClassVar[str]
    """The name of the model's class in transformers."""
    tokenizer_kinds: ClassVar[tuple[str, ...]]
    """The values of `Tokenizer.kind` that identify a saved model as one of this family."""
    fixed_settings: ClassVar[dict[str, Any]]
    """`ModelConfig` values that all models of the family share."""
    renamed_settings: ClassVar[dict[str, tuple[str, Any]]]
    """Maps each `ModelConfig` key to its config.json key and transformers' default for that."""
    extra_defaults: ClassVar[HFConfig]
    """transformers' defaults for the other config.json keys that the family reads."""
    embedding_names: ClassVar[tuple[str, ...]]
    """The name of the embedding table, then the names of its tied copies."""
    position_offset: ClassVar[int] = 0
    """The number of unused rows at the start of a learned position table."""

    @abstractmethod
    def get_rename_rules(self, config: ModelConfig) -> dict[str, str]:
        """Returns regex substitutions that, in order, turn a parameter path into a tensor name."""

    @abstractmethod
    def import_extra_settings(self, hf_config: HFConfig, tensors: Weights) -> dict[str, Any]:
        """Returns the `ModelConfig` values that are neither fixed nor renamed."""

    @abstractmethod
    def export_extra_settings(self, model: SavedModel) -> HFConfig:
        """Returns config.json entries: the inverse of `import_extra_settings`."""

    @abstractmethod
    def read_tokenizer(
        self, repository: Repository, hf_config: HFConfig, request: DirectionRequest
    ) -> tuple[Tokenizer, LanguagePair]:
        """Returns the tokenizer and its languages, for `request.apply` to complete."""

    @abstractmethod
    def write_tokenizer(self, model: SavedModel, directory: Path) -> HFConfig:
        """Writes the tokenizer's files, and returns the contents of tokenizer_config.json."""

    @abstractmethod
    def check_config(self, hf_config: HFConfig) -> None:
        """Raises `UserError` for an unsupported option, before any weights are downloaded."""

    @abstractmethod
    def is_redundant_tensor(self, name: str, tensors: Weights) -> bool:
        """Returns whether a checkpoint tensor has no effect on the model's output."""

    def load(
        self, repository: Repository, hf_config: HFConfig, request: DirectionRequest, mapped: bool
    ) -> SavedModel:
        """Imports the model in `repository`, whose config.json is `hf_config`."""
        defaults = dict(self.renamed_settings.values()) | self.extra_defaults
        hf_config = defaults | {k: v for k, v in hf_config.items() if v is not None}
        self.check_config(hf_config)
        stored_tokenizer, declared = self.read_tokenizer(repository, hf_config, request)
        expected = {"vocab_size": stored_tokenizer.vocab_size}
        check_supported_values(hf_config, expected | get_special_token_ids(stored_tokenizer))
        tokenizer, languages = request.apply(stored_tokenizer, declared)
        decode = import_decode_config(repository, hf_config)
        config, weights = self.read_weights(repository, hf_config)
        model = SavedModel(
            config, make_params(weights, mapped), stored_tokenizer, *languages, decode
        )
        return extend_embedding(model, tokenizer)

    def read_weights(
        self, repository: Repository, hf_config: HFConfig
    ) -> tuple[ModelConfig, Weights]:
        """Returns the architecture, and the memory-mapped weights by parameter path."""
        tensors = self._drop_redundant_tensors(map_tensors(repository))
        config = self._import_config(hf_config, tensors)
        return config, self._import_weights(tensors, config, str(repository))

    def _import_config(self, hf_config: HFConfig, tensors: Weights) -> ModelConfig:
        settings = {name: hf_config[key] for name, (key, _) in self.renamed_settings.items()}
        settings |= self.import_extra_settings(hf_config, tensors) | self.fixed_settings
        try:
            return ModelConfig(**settings)
        except ValidationError as error:
            reason = format_validation_error(error)
            raise UserError(f"config.json has an invalid value: {reason}.") from error

    def _drop_redundant_tensors(self, tensors: Weights) -> Weights:
        kept = {k: v for k, v in tensors.items() if not self.is_redundant_tensor(k, tensors)}
        if tables := [name for name in self.embedding_names if name in kept]:
            table = kept.pop(tables[0])
            for name in tables[1:]:
                if _are_equal(kept[name], table):
                    del kept[name]
            kept[self.embedding_names[0]] = table
        return kept

    def _import_weights(self, tensors: Weights, config: ModelConfig, origin: str) -> Weights:
        hf_names = self._map_weight_names(config)
        hf_shapes = {
            hf_names[name]: self._to_hf_layout(name, np.broadcast_to(0, shape)).shape
            for name, shape in get_parameter_shapes(config).items()
        }
        check_weights(tensors, hf_shapes, origin)
        return {
            name: self._from_hf_layout(name, tensors[hf_name]) for name, hf_name in hf_names.items()
        }

    def _map_weight_names(self, config: ModelConfig) -> dict[str, str]:
        names = {name: name for name in get_parameter_shapes(config)}
        for pattern, replacement in self.get_rename_rules(config).items():
            names = {name: re.sub(pattern, replacement, new) for name, new in names.items()}
        return {name: new.replace("/", ".") for name, new in names.items()}

    def export_config(self, model: SavedModel) -> HFConfig:
        """Returns the contents of config.json, or raises `UserError` for an unsupported setting."""
        settings = get_explicit_settings(model.config)
        for key, value in self.fixed_settings.items():
            if settings[key] != value:
                raise UserError(
                    f"transformers' {self.name} does not support model.{key}={settings[key]}; "
                    f"it requires {value}."
                )
        renamed = {key: settings[name] for name, (key, _) in self.renamed_settings.items()}
        names = {"model_type": self.name, "architectures": [self.architecture]}
        ids = get_special_token_ids(model.tokenizer) | {
            "pad_token_id": find_pad_id(model.tokenizer)
        }
        return names | renamed | ids | self.export_extra_settings(model)

    def export_weights(self, model: SavedModel) -> Weights:
        """Returns the weights with the names and layouts of transformers."""
        names, weights = self._map_weight_names(model.config), flatten_params(model.params)
        return {hf_name: self._to_hf_layout(name, weights[name]) for name, hf_name in names.items()}

    def _to_hf_layout(self, name: str, weight: np.ndarray) -> np.ndarray:
        if name.endswith("positions/table"):
            return np.pad(weight, [(self.position_offset, 0), (0, 0)])
        if name == "embedding/bias":
            return weight[None]
        return weight.T if name.endswith("kernel") else weight

    def _from_hf_layout(self, name: str, tensor: np.ndarray) -> np.ndarray:
        if name.endswith("positions/table"):
            return tensor[self.position_offset :]
        return tensor[0] if name == "embedding/bias" else self._to_hf_layout(name, tensor)


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    blocks = map(iterate_blocks, (first, second))
    return first.shape == second.shape and all(map(np.array_equal, *blocks))
