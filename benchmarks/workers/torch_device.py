"""Device memory in PyTorch."""

import gc

import torch


def release_device_memory() -> None:
    """Returns cached blocks to the driver, and resets the peaks."""
    if torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def get_device_memory() -> dict[str, float]:
    """A replayed CUDA graph allocates nothing: its pool shows only in the reserved memory."""
    if not torch.cuda.is_initialized():
        return {}
    return {
        "device_memory_gb": torch.cuda.max_memory_allocated() / 1e9,
        "device_reserved_gb": torch.cuda.max_memory_reserved() / 1e9,
    }
