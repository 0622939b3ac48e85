"""BLAS threads for tasks that share a process."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

THIN_CELLS = range(1 << 16, 1 << 22)  # in a block; BLAS uses no threads below, and gains by them above
_controller = cache(ThreadpoolController)
_lock, _shared = Lock(), ExitStack()
_users = 0


@contextmanager
def blas_threads(count: int) -> Iterator[None]:
    """Limit BLAS to `count` threads, whether the library keeps its limit by thread or by process.

    A process's limit must last from the first task in to the last one out, and only the thread that set
    it may lift it. So a thread of its own does both.
    """
    global _users
    with _lock:
        if not _users:
            keeper = _shared.enter_context(ThreadPoolExecutor(1))
            limit = ExitStack()
            keeper.submit(
                lambda: limit.enter_context(_controller().limit(limits=count, user_api="blas"))
            ).result()
            _shared.callback(lambda: keeper.submit(limit.close).result())
        _users += 1
    try:
        with _controller().limit(limits=count, user_api="blas"):
            yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _shared.close()


def thin_algebra(cells: int) -> AbstractContextManager:
    """For the client's work between passes. Its idle BLAS threads would spin, and slow the tasks."""
    return blas_threads(1) if cells in THIN_CELLS else nullcontext()
