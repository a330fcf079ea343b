"""Tunes glibc's malloc, which otherwise unmaps XLA's scratch memory after each call."""

import ctypes
import mmap
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_HUGE_PAGE_BYTES = 4 * 2**30


@cache
def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


@cache
def retain_freed_memory() -> None:
    """Serves all allocations from one heap that is never trimmed, which avoids page faults."""
    if libc := _load_glibc():
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
        libc.mallopt(_M_ARENA_MAX, 1)
        _enable_huge_pages(libc)


def _enable_huge_pages(libc: ctypes.CDLL) -> None:
    """Sets MADV_HUGEPAGE on the heap's future addresses, which use no memory until written."""
    import resource

    limits = resource.RLIMIT_AS, resource.RLIMIT_DATA
    if any(resource.getrlimit(limit)[0] != resource.RLIM_INFINITY for limit in limits):
        return
    libc.malloc.restype = ctypes.c_void_p
    if start := libc.malloc(ctypes.c_size_t(_HUGE_PAGE_BYTES)):
        libc.malloc(2**24)  # Never freed: it lies above the range, so trimming cannot unmap that.
        page = ctypes.c_void_p(start - start % mmap.PAGESIZE)
        libc.madvise(page, ctypes.c_size_t(_HUGE_PAGE_BYTES), mmap.MADV_HUGEPAGE)
        libc.free(ctypes.c_void_p(start))


def release_freed_memory() -> None:
    """Returns the heap's free pages to the operating system. Call it between phases of work."""
    if libc := _load_glibc():
        libc.malloc_trim(0)
