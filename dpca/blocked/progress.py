"""Progress: a bar on terminals and in notebooks with ipywidgets, and else log lines."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

logger = logging.getLogger("dpca")
BATCH_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID", "KUBERNETES_SERVICE_HOST")
SMALL_JOB_BYTES = 64 << 20
LOG_SECONDS = 30

Advance = Callable[[float], None]


@contextmanager
def track(label: str, done: float, progress: bool | None, job_bytes: int) -> Iterator[Advance]:
    """A function that adds to the share `done`. Unasked, only large jobs that someone watches show."""
    in_notebook = "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")
    interactive = sys.stderr.isatty() or in_notebook
    if progress is None:
        watched = interactive or any(name in os.environ for name in BATCH_JOB_VARIABLES)
        progress = watched and job_bytes > SMALL_JOB_BYTES
    report = (lambda line: print(f"dpca: {line}", file=sys.stderr, flush=True)) if progress else logger.info
    if done:
        report(f"{label}: {done:.0%} taken from the checkpoint")
    has_bar = progress and (find_spec("ipywidgets") is not None if in_notebook else interactive)
    with _bar(label, done) if has_bar else _lines(label, done, report) as advance:
        yield advance


@contextmanager
def _bar(label: str, done: float) -> Iterator[Advance]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=1)
        bar.advance(task, done)
        yield lambda share: bar.advance(task, share)


@contextmanager
def _lines(label: str, done: float, report: Callable[[str], None]) -> Iterator[Advance]:
    start = last = time.monotonic()

    def advance(share: float) -> None:
        nonlocal done, last
        done += share
        if time.monotonic() - last > LOG_SECONDS:
            last = time.monotonic()
            report(f"{label}: {done:.0%} after {last - start:.0f} s")

    yield advance
    report(f"{label}: done in {time.monotonic() - start:.1f} s")
