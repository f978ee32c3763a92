"""Running one function on many scans, here or on a Dask cluster, so that no scan can stop the others."""

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from joblib import Parallel, delayed, effective_n_jobs
from threadpoolctl import threadpool_limits

from tbm_helpers.errors import InputError
from tbm_helpers.processes import serve

Tasks = Mapping[str, tuple[Any, ...]]
_client: ContextVar[Any] = ContextVar("client", default=None)


@dataclass(frozen=True)
class Failure:
    reason: str


KILLED = Failure("its process was killed, perhaps for lack of memory. Run again with fewer jobs or larger workers.")


def attempt(work: Callable[..., Any], *arguments: Any) -> Any:
    """What `work` returns, or a `Failure`."""
    try:
        # Sums are rounded differently on several threads, and a map must not depend on where it was made.
        with threadpool_limits(1):
            return work(*arguments)
    except InputError as error:
        return Failure(str(error))
    except OSError:
        raise  # reading turns these into InputError, so this is the output's disk, which every scan shares
    except Exception as error:
        return Failure(f"registration broke down ({type(error).__name__}: {error}). Check that it is a T1 brain scan.")


@contextmanager
def sent_to(client: Any) -> Iterator[None]:
    """Inside this block, `each` hands its tasks to this Dask client."""
    token = _client.set(client)
    try:
        yield
    finally:
        _client.reset(token)


def each(work: Callable[..., Any], tasks: Tasks, jobs: int | None) -> Iterator[tuple[str, Any]]:
    """Each task's name with its result or `Failure`, as they finish."""
    client = _client.get()
    return _on_cluster(work, tasks, client) if client else _here(work, tasks, jobs)


def _on_cluster(work: Callable[..., Any], tasks: Tasks, client: Any) -> Iterator[tuple[str, Any]]:
    """Not through joblib, which runs everything in the calling process if the cluster has a single thread."""
    from distributed import KilledWorker, as_completed

    names = {client.submit(partial(attempt, work, *arguments), pure=False): name for name, arguments in tasks.items()}
    suspects = []
    for future in as_completed(list(names)):
        name = names.pop(future)  # the worker frees a result once nothing refers to its future
        try:
            yield name, future.result()
        except KilledWorker:
            suspects.append(name)
    # Dask blames every task that waited on a dying worker, so each gets a turn alone.
    for name in suspects:
        yield from _on_cluster(work, {name: tasks[name]}, client) if len(tasks) > 1 else [(name, KILLED)]


def _here(work: Callable[..., Any], tasks: Tasks, jobs: int | None) -> Iterator[tuple[str, Any]]:
    waiting, at_once = dict(tasks), effective_n_jobs(jobs or -1)
    while waiting:
        try:
            for name, result in _started(work, waiting, at_once if len(tasks) > 1 else 1):
                del waiting[name]
                yield name, result
        except BrokenExecutor:
            # A worker was killed. Any of the tasks under way may be to blame, so each gets a turn alone.
            for name in list(waiting)[:at_once]:
                try:
                    yield from _started(work, {name: waiting.pop(name)}, at_once)
                except BrokenExecutor:
                    yield name, KILLED


def _started(work: Callable[..., Any], tasks: Tasks, jobs: int) -> Iterator[tuple[str, Any]]:
    calls = [delayed(_named)(name, work, arguments) for name, arguments in tasks.items()]
    pool = Parallel(jobs, batch_size=1, return_as="generator_unordered", initializer=serve, initargs=(os.getpid(),))
    return pool(calls)


def _named(name: str, work: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[str, Any]:
    return name, attempt(work, *arguments)
