"""Choosing, starting and ending the cluster that a command runs on."""

import logging
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

import dask
from dask.utils import parse_bytes, parse_timedelta
from distributed import Client, LocalCluster
from distributed.deploy.utils import nprocesses_nthreads

from dpca.cluster import signals
from dpca.cluster.allocation import current_rank, is_lead_process, resources
from dpca.cluster.batch import job_options, submit_workers
from dpca.cluster.ranks import form_cluster, worker_size
from dpca.cluster.request import BATCH_SYSTEMS, ClusterRequest
from dpca.cluster.security import LOOPBACK_HTTP
from dpca.cluster.startup import address_in, import_extra, wait_until
from dpca.errors import OptionError

__all__ = ["BATCH_SYSTEMS", "ClusterRequest", "connect", "is_lead_process", "size_for"]

SMALL_JOB_BYTES = 2 * 10**9  # below this, starting processes takes longer than the work
CLIENT_BYTES = 2 * 10**9  # kept back from local workers, for the client, the scheduler and the results
# Dask gives up a local worker for good if it is still restarting, or down again, 15 s after it died.
KEEP_NANNIES = {"distributed.deploy.lost-worker-timeout": "365d"}
LOG_LEVEL_VARIABLE = "DASK_LOGGING__DISTRIBUTED"


@contextmanager
def connect(request: ClusterRequest, *, job_bytes: int) -> Iterator[Client | None]:
    """Yield the current client, or `None` where local threads will do, and end what was started.

    Under srun or mpirun one rank runs the body. The others work for it, and then raise `SystemExit`.
    """
    with (
        _quiet_dask(),
        signals.shield_workers(),
        signals.unwind_on_sigterm(),
        ExitStack() as closing,
        _choose(request, job_bytes) as client,
    ):
        try:
            yield client
        finally:
            closing.enter_context(signals.put_off())


def _choose(request: ClusterRequest, job_bytes: int) -> AbstractContextManager[Client | None]:
    if rank := current_rank():
        return form_cluster(request, rank)
    if request.scheduler:
        return _join(request.scheduler)
    if request.cluster:
        return submit_workers(request, request.cluster)
    if _threads_will_do(request, job_bytes):
        return _local_threads(request)
    return _local_cluster(request)


def size_for(request: ClusterRequest, job_bytes: int) -> tuple[int | None, int, int | None]:
    """The workers that `connect` would start (`None` for local threads), with their threads and bytes."""
    if rank := current_rank():
        return max(1, rank.total - 2), *worker_size(request, rank)
    if request.cluster:
        import_extra("dask_jobqueue", "hpc")
        job = job_options(request, request.cluster)
        per_job = job["processes"]
        return request.workers or per_job, job["cores"] // per_job, parse_bytes(job["memory"]) // per_job
    if _threads_will_do(request, job_bytes):
        return None, request.threads or resources().cpus, request.memory_bytes
    return _local_size(request)


def _threads_will_do(request: ClusterRequest, job_bytes: int) -> bool:
    return request.workers is None and job_bytes < SMALL_JOB_BYTES


def _local_size(request: ClusterRequest) -> tuple[int, int, int]:
    node = resources()
    workers = request.workers or (
        max(1, node.cpus // request.threads) if request.threads else nprocesses_nthreads(node.cpus)[0]
    )
    memory = (node.memory - min(CLIENT_BYTES, node.memory // 5)) // workers
    return workers, request.threads or max(1, node.cpus // workers), request.memory_bytes or memory


def _join(scheduler: str) -> Client:
    address: str | None = scheduler
    if not re.search(r"://|:\d+$", scheduler):
        # A job script may have started the scheduler only a moment ago.
        wait_until(
            lambda: address_in(Path(scheduler)),
            parse_timedelta(dask.config.get("distributed.comm.timeouts.connect")),
            f"--scheduler takes tcp://HOST:PORT or a Dask scheduler file, and {scheduler} is neither.",
        )
        address = address_in(Path(scheduler))
    try:
        return Client(address)
    except (OSError, TypeError, ValueError, RuntimeError) as error:  # the last three: bad scheme, no keys
        raise OptionError(
            f"Cannot join the scheduler at {address}: {error}. "
            "Check that it is running and, if it uses TLS, that Dask's configuration names its keys."
        ) from None


@contextmanager
def _local_threads(request: ClusterRequest) -> Iterator[None]:
    with dask.config.set(num_workers=request.threads or resources().cpus):
        yield


@contextmanager
def _local_cluster(request: ClusterRequest) -> Iterator[Client]:
    workers, threads, memory = _local_size(request)
    scheduler = {
        "dashboard": False,
        "dashboard_address": LOOPBACK_HTTP,
        "plugins": [signals.ShieldChildren()],
    }
    with dask.config.set(KEEP_NANNIES), ExitStack() as started:
        with signals.put_off():
            cluster = LocalCluster(
                n_workers=workers,
                threads_per_worker=threads,
                memory_limit=memory,
                host="127.0.0.1",
                scheduler_kwargs=scheduler,
                silence_logs=False,
            )
            client = started.enter_context(Client(started.enter_context(cluster)))
        yield client


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Unless the user has set up Dask's logging, keep only its news of workers killed for their memory.

    A task's error reaches the client anyway, and Dask logs tracebacks even when it closes normally.
    """
    if dask.config.get("logging", None) or dask.config.get("distributed.logging", None):
        yield
        return
    levels = {
        logging.getLogger("asyncio"): logging.CRITICAL,  # of calls that a signal abandoned
        logging.getLogger("distributed"): logging.CRITICAL,
        logging.getLogger("distributed.client"): logging.CRITICAL,
        logging.getLogger("distributed.gc"): logging.CRITICAL,
        logging.getLogger("distributed.nanny.memory"): logging.WARNING,
        logging.getLogger("tornado.application"): logging.CRITICAL,
    }
    before = {logger: logger.level for logger in levels}
    for logger, level in levels.items():
        logger.setLevel(level)
    try:
        with dask.config.set({f"distributed.nanny.pre-spawn-environ.{LOG_LEVEL_VARIABLE}": "critical"}):
            yield
    except (KeyboardInterrupt, SystemExit):
        before.clear()  # the process is ending, and Dask's threads may still be closing
        raise
    finally:
        # A nanny leaves this behind, and a later command would take it for the user's own setting.
        os.environ.pop(LOG_LEVEL_VARIABLE, None)
        for logger, level in before.items():
            logger.setLevel(level)
