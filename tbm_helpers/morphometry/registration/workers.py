"""Running one function on many scans through joblib, so that no scan can stop the others."""

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass
from typing import Any

from joblib import Parallel, delayed, effective_n_jobs
from threadpoolctl import threadpool_limits

from tbm_helpers.errors import InputError
from tbm_helpers.processes import serve


@dataclass(frozen=True)
class Failure:
    reason: str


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


def each(work: Callable[..., Any], tasks: Mapping[str, tuple[Any, ...]], jobs: int | None) -> Iterator[tuple[str, Any]]:
    """Each task's name with its result or `Failure`, as they finish."""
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
                    yield (
                        name,
                        Failure("its process was killed, perhaps for lack of memory. Run again with fewer jobs."),
                    )


def _started(work: Callable[..., Any], tasks: Mapping[str, tuple[Any, ...]], jobs: int) -> Iterator[tuple[str, Any]]:
    calls = [delayed(_named)(name, work, arguments) for name, arguments in tasks.items()]
    pool = Parallel(jobs, batch_size=1, return_as="generator_unordered", initializer=serve, initargs=(os.getpid(),))
    return pool(calls)


def _named(name: str, work: Callable[..., Any], arguments: tuple[Any, ...]) -> tuple[str, Any]:
    return name, attempt(work, *arguments)
