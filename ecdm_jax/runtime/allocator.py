"""How a command's process frees memory. Only a command calls these, since they hold for the whole process."""

import atexit
import ctypes
import gc
import os
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8  # from malloc.h
KEPT_BYTES = 2**29
NEW_OBJECTS = 100_000  # between two collections. Python's default is 700


def collect_garbage_seldom() -> None:
    """Importing and tracing make millions of objects that last. Python would search them often, and again at exit."""
    gc.set_threshold(NEW_OBJECTS)
    atexit.register(gc.freeze)


def keep_freed_memory() -> None:
    """On a CPU, XLA asks for its scratch memory anew at every call of a program.

    glibc hands large blocks back to the system as soon as they are freed, so each step would fault them in again. That
    is a fifth of a small model's training time. Call this before JAX starts. A user's own settings come first.
    """
    if platform.libc_ver()[0] != "glibc" or any(name.startswith("MALLOC_") for name in os.environ):
        return
    mallopt = ctypes.CDLL(None).mallopt
    if mallopt(M_MMAP_THRESHOLD, KEPT_BYTES):  # an old glibc refuses so high a threshold
        mallopt(M_TRIM_THRESHOLD, KEPT_BYTES)
        mallopt(M_ARENA_MAX, 1)  # a thread's own arena cannot hold a block of more than 64 MB
