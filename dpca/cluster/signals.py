"""Ctrl-C and SIGTERM end a command in order: its workers close, its jobs are cancelled and its keys go."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from multiprocessing import resource_tracker

import dask
from distributed import Scheduler, SchedulerPlugin

from dpca.cluster.allocation import is_lead_process


@contextmanager
def _handled(number: int, handler: Callable) -> Iterator[None]:
    with ExitStack() as undo:
        if threading.current_thread() is threading.main_thread() and is_lead_process():
            undo.callback(signal.signal, number, signal.signal(number, handler))
        yield


def unwind_on_sigterm() -> AbstractContextManager[None]:
    """Have SIGTERM run the clean-up, as Ctrl-C does."""
    return _handled(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


@contextmanager
def put_off() -> Iterator[None]:
    """A signal waits for the end of the block, since Dask cannot stop halfway. A second one does not wait."""
    with ExitStack() as afterwards, ExitStack() as handlers:

        def note(number: int, _: object) -> None:
            afterwards.callback(signal.raise_signal, number)
            handlers.close()

        for number in (signal.SIGINT, signal.SIGTERM):
            handlers.enter_context(_handled(number, note))
        yield


def shield_workers() -> dask.config.set:
    """Ctrl-C goes to our worker processes too. They ignore it, and the client closes them in order."""
    ignore_interrupt = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"
    preloads = [*dask.config.get("distributed.worker.preload"), ignore_interrupt]
    return dask.config.set({"distributed.worker.preload": preloads})


class ShieldChildren(SchedulerPlugin):
    """Blocks Ctrl-C in a local cluster's thread, and so in its workers, long before they run a preload."""

    name = "dpca-shield-children"

    async def start(self, scheduler: Scheduler) -> None:
        resource_tracker.ensure_running()  # now, since starting it unblocks the signal
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
