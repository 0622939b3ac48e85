"""BLAS threads for tasks that share a process."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock

from threadpoolctl import ThreadpoolController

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
