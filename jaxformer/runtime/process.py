"""Process-wide settings. The command line applies them; library users may opt in."""

import gc
import logging
import sys
import warnings
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from jaxformer.runtime.allocator import retain_freed_memory


def tune_process(cpu_devices: int | None = None, keep_programs: bool = False) -> None:
    """Tunes the allocator, the garbage collector and JAX. Call it before JAX computes anything.

    Args:
        cpu_devices: The number of virtual devices to split the CPU into.
        keep_programs: Whether to also store executables so that they load without tracing. Use it
            only if the process runs jaxformer's source files unpatched.
    """
    retain_freed_memory()
    gc.set_threshold(100_000)  # A full collection traverses all of JAX's objects, in about 0.1 s.
    suppress_orbax_tracebacks()
    import jax

    from jaxformer.runtime.devices import limit_cpu_threads

    limit_cpu_threads()
    if cpu_devices:
        jax.config.update("jax_num_cpu_devices", cpu_devices)
    # Otherwise a step may allocate its scratch memory before the previous step has freed its own.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.config.values["jax_enable_compilation_cache"]:
        _enable_compilation_cache(keep_programs)


def _enable_compilation_cache(use_executable_store: bool) -> None:
    import jax

    from jaxformer.runtime import cache_directory
    from jaxformer.runtime.compilation_cache import enable_executable_store

    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # JAX recompiles if a cache entry is unreadable or unwritable, so the warning needs no action.
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    default_directory = user_cache_path("jaxformer") / "compiled"
    name = jax.config.values["jax_compilation_cache_dir"] or str(default_directory)
    if "://" in name:
        return
    is_safe = cache_directory.prepare_cache_directory(directory := Path(name))
    jax.config.update("jax_compilation_cache_dir", name if is_safe else None)
    if not is_safe:
        return
    cache_directory.validate_jax_cache_reads()
    if directory == default_directory:  # Another one may hold the entries of other JAX programs.
        cache_directory.prune_entries(directory.glob(f"*{cache_directory.JAX_ENTRY_SUFFIX}"))
    if use_executable_store:
        enable_executable_store(directory / "executables")


@cache
def suppress_orbax_tracebacks() -> None:
    """When a save fails, Orbax logs a traceback for each array, which would bury our message."""
    previous_hook = sys.unraisablehook

    def report_other_errors(unraisable: "sys.UnraisableHookArgs") -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            previous_hook(unraisable)

    sys.unraisablehook = report_other_errors
    logging.getLogger("absl").addFilter(lambda log: "_SignalingThread.run()" not in str(log.msg))
    logging.getLogger("asyncio").addFilter(lambda log: "tensorstore" not in str(log.exc_info))
