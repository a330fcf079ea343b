"""Compilation without optimization. With tiny models, XLA takes nearly all of a test's time.

Tests of ops and of reduced precision compile normally, since they test XLA's output too.
"""

from functools import cache

import jax
import pytest

from jaxformer.inference import executables
from jaxformer.runtime import compilation_cache
from jaxformer.translation import teacher_forcing


@cache
def _get_unoptimized_options():
    options = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
    try:
        jax.jit(abs, compiler_options=options)(0)
    except jax.errors.JaxRuntimeError:  # This XLA version lacks one of the options.
        return {}
    return options


def jit_unoptimized(function, **jit_options):
    return jax.jit(function, compiler_options=_get_unoptimized_options(), **jit_options)


def disable_engine_optimization():
    """A generator for `pytest.fixture`, during which every `Engine` compiles unoptimized."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (executables, teacher_forcing):
            patch.setattr(
                module, "get_compiler_options", lambda *_, **__: _get_unoptimized_options()
            )
        patch.setattr(compilation_cache, "_loaded", {})
        patch.setattr(compilation_cache, "_unsaved", {})
        yield
