"""The Transformer for machine translation, in JAX and Flax."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxformer.config import Config
    from jaxformer.config_loader import load_config
    from jaxformer.documents import translate_document
    from jaxformer.errors import UserError
    from jaxformer.model.attention import CausalSelfAttention
    from jaxformer.model.transformer import Transformer
    from jaxformer.runtime.process import tune_process
    from jaxformer.training.api import train
    from jaxformer.translation.translator import Translator

__all__ = [
    "CausalSelfAttention",
    "Config",
    "Transformer",
    "Translator",
    "UserError",
    "load_config",
    "train",
    "translate_document",
    "tune_process",
]

# Each name is imported on first use, so that `--help` and `tune_process` do not wait for JAX.
_MODULES = {
    "CausalSelfAttention": "model.attention",
    "Config": "config",
    "Transformer": "model.transformer",
    "Translator": "translation.translator",
    "UserError": "errors",
    "load_config": "config_loader",
    "train": "training.api",
    "translate_document": "documents",
    "tune_process": "runtime.process",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
