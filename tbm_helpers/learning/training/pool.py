"""The processes that fits are handed to: this machine's, those of the `tbm run` under way, or a cluster's."""

import gc
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from queue import LifoQueue
from typing import Any

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from tbm_helpers.errors import InputError
from tbm_helpers.learning.training.devices import VISIBLE, choose_devices, limit_threads
from tbm_helpers.morphometry.registration.workers import sent_to
from tbm_helpers.processes import serve
from tbm_helpers.settings import Machine

IDLE_SECONDS = 120  # after which a worker gives its memory back
borrowed: Any = None  # in a kernel that `tbm run` started, that command's pool, which all of its notebooks share


class Pool:
    """A process for each device, started when first needed and kept from fit to fit."""

    def __init__(self, devices: Sequence[str], context: Any = None) -> None:
        self._devices = tuple(devices)
        # The thread count decides the order of sums, so it must not depend on how many fits are under way.
        threads = max(1, cpu_count() // len(devices))
        start = {"context": context, "timeout": IDLE_SECONDS, "initializer": _prepare}
        self._workers = [ProcessPoolExecutor(1, initargs=(os.getpid(), each, threads), **start) for each in devices]
        self._idle: LifoQueue[ProcessPoolExecutor] = LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)

    def devices(self) -> tuple[str, ...]:
        return self._devices

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Wait for a free worker, and then for its result."""
        worker = self._idle.get()
        try:
            return worker.submit(function, *arguments).result()
        except BrokenExecutor:
            raise InputError("A worker was killed, perhaps for lack of memory. `-p jobs 1` takes less.") from None
        finally:
            self._idle.put(worker)

    def stop(self) -> None:
        for worker in self._workers:
            worker.shutdown(kill_workers=True)


def _prepare(parent: int, device: str, threads: int) -> None:
    os.environ[VISIBLE] = device
    limit_threads(threads)
    serve(parent)
    gc.freeze()  # so that no collection goes through the objects of libraries that are already loaded


_own_pool = lru_cache(maxsize=1)(Pool)


@contextmanager
def workers(machine: Machine, calls: int) -> Iterator[Callable[..., Future[Any]]]:
    """A `submit` function for this many calls. A failure inside the block stops this process's own workers."""
    with cluster(machine) as client:
        if client:
            yield client.get_executor(pure=False).submit
            return
    devices = tuple(choose_devices(machine))
    pool: Any = borrowed if borrowed and borrowed.devices() == devices else _own_pool(devices)
    waiting = ThreadPoolExecutor(calls)
    try:
        yield partial(waiting.submit, pool.call)
    except BaseException:
        if pool is not borrowed:
            _own_pool.cache_clear()
            pool.stop()
        raise
    finally:
        waiting.shutdown(wait=False)


@contextmanager
def cluster(machine: Machine) -> Iterator[Any]:
    """The client of the Dask cluster at `dask_address`, if there is one. Inside this block, registrations use it."""
    if not machine.dask_address:
        yield None
        return
    try:
        from distributed import Client

        client = Client(machine.dask_address, timeout=10)
    except ImportError as error:
        raise InputError("dask_address needs the `dask` extra: pip install '.[dask]' in the checkout.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"{machine.dask_address}: no Dask scheduler answers ({error}). Check the address.") from error
    with client, sent_to(client):
        yield client
