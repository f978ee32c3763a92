"""What this machine trains on, and how many fits it takes at once."""

import os
import subprocess
import sys
import warnings
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from joblib import cpu_count, parallel_config
from joblib.externals.loky import ProcessPoolExecutor

from tbm_helpers.errors import InputError
from tbm_helpers.processes import serve
from tbm_helpers.settings import Machine

ENVIRONMENT = {
    "TF_ENABLE_ONEDNN_OPTS": "1",  # off by default on AMD processors, where it is the faster choice too
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
}
# Each worker holds its own TensorFlow, about 1 GB.
MOST_CPU_WORKERS = 4

# TensorFlow's memory grows from fit to fit. loky then replaces the worker, which is what we want.
warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")


def count_gpus() -> int:
    from tbm_helpers.learning.training.backend import keras

    return sum(name.lower().startswith(("gpu", "cuda")) for name in keras.distribution.list_devices())


def count_gpus_apart() -> int:
    """Count in a process of its own, so that the caller doesn't hold TensorFlow's memory for a whole run."""
    code = f"from {__name__} import count_gpus; print(count_gpus())"
    asked = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    if asked.returncode:
        raise InputError(f"TensorFlow doesn't load. Reinstall it in this environment. It said:\n{asked.stderr[-1000:]}")
    return int(asked.stdout.split()[-1])


def choose_devices(machine: Machine, gpus: int) -> list[str]:
    """The device of each worker: one per GPU, or a share of the CPU each."""
    if machine.device == "gpu" and not gpus:
        raise InputError(
            "device=gpu was asked for, but Keras sees no GPU. Install the `gpu` extra and check `nvidia-smi`, "
            "or leave the parameter out to train on the CPU."
        )
    if gpus and machine.device != "cpu":
        return [f"gpu:{n}" for n in range(min(gpus, machine.jobs or gpus))]
    return ["cpu:0"] * (machine.jobs or min(cpu_count(), MOST_CPU_WORKERS))


def dtype_policy(precision: str, device: str) -> str | None:
    """Keras' name for the 16-bit format to train in, if any. `auto` leaves a GPU at float32, for want of timings."""
    if precision == "mixed":
        return "mixed_float16" if device.startswith("gpu") else "mixed_bfloat16"
    flags = Path("/proc/cpuinfo")
    native = device.startswith("cpu") and flags.exists() and "avx512_bf16" in flags.read_text()
    return "mixed_bfloat16" if precision == "auto" and native else None


def describe(devices: list[str]) -> str:
    if devices[0].startswith("gpu"):
        return f"{len(devices)} GPU(s), one fit on each"
    return f"CPU, {cpu_count()} core(s), {len(devices)} fit(s) at once"


@contextmanager
def cluster(machine: Machine) -> Iterator[Any]:
    """The client of the Dask cluster at `dask_address`, if there is one. Inside this block, joblib uses it too."""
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
    with client, parallel_config("dask"):
        yield client


@contextmanager
def workers(machine: Machine, count: int) -> Iterator[Executor]:
    """The cluster's workers, or `count` processes that share this machine's cores. A failure stops them all."""
    with cluster(machine) as client:
        if client:
            yield client.get_executor(pure=False)
            return
    pool = _processes(count)
    try:
        yield pool
    except BaseException as error:
        _processes.cache_clear()
        pool.shutdown(kill_workers=True)
        if isinstance(error, BrokenExecutor):
            raise InputError("A worker was killed, perhaps for lack of memory. `-p jobs 1` takes less.") from None
        raise


@lru_cache(maxsize=1)
def _processes(count: int) -> ProcessPoolExecutor:
    """Kept from fit to fit, since each process takes seconds to load TensorFlow."""
    # The thread count decides the order of sums, so it must not depend on how many fits are left.
    threads = {"TF_NUM_INTRAOP_THREADS": str(max(1, cpu_count() // count)), "TF_NUM_INTEROP_THREADS": "1"}
    return ProcessPoolExecutor(count, timeout=120, env=threads, initializer=serve, initargs=(os.getpid(),))
