"""What this machine trains on. Each GPU is left to one worker process, as a node in exclusive mode requires."""

import ctypes
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

from joblib import cpu_count

from tbm_helpers.errors import InputError
from tbm_helpers.settings import Machine

ENVIRONMENT = {
    "KERAS_BACKEND": "tensorflow",  # whatever another project left in the user's keras.json
    "TF_ENABLE_ONEDNN_OPTS": "1",  # off by default on AMD processors, where it is the faster choice too
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # so that several workers can share a GPU
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # the same for JAX
}
VISIBLE, GIVEN = "CUDA_VISIBLE_DEVICES", "TBM_GIVEN_GPUS"
CPU = ""  # a worker's device is what it gets as VISIBLE
MOST_CPU_WORKERS = 4  # each holds a network and its optimiser, about 1 GB in the full profile


def limit_threads(threads: int) -> None:
    """TensorFlow reads these when it first computes."""
    os.environ.update(TF_NUM_INTRAOP_THREADS=str(threads), TF_NUM_INTEROP_THREADS="1")


def count_gpus() -> int:
    """Those that this process sees. Asking claims them."""
    import keras

    return sum(name.lower().startswith(("gpu", "cuda")) for name in keras.distribution.list_devices())


def leave_gpus_to_workers() -> None:
    """TensorFlow claims every GPU that it can see, so a process that only builds networks must see none."""
    os.environ.setdefault(GIVEN, os.environ.get(VISIBLE, "all"))
    os.environ[VISIBLE] = CPU


@cache
def find_gpus() -> tuple[list[str], str]:
    """The GPUs that Keras can use. If NVIDIA's driver is there and they are none, also what TensorFlow said."""
    given = os.environ.get(GIVEN, os.environ.get(VISIBLE, "all"))
    if given == CPU or not _has_driver():
        return [], ""
    environment = ENVIRONMENT | {name: value for name, value in os.environ.items() if name != VISIBLE}
    environment |= {"TF_CPP_MIN_LOG_LEVEL": "0", "TF_CPP_VMODULE": "dso_loader=1"}
    environment |= {} if given == "all" else {VISIBLE: given}
    question = f"from {__name__} import count_gpus; print(count_gpus())"
    asked = subprocess.run([sys.executable, "-c", question], env=environment, capture_output=True, text=True)
    if asked.returncode:
        raise InputError(f"TensorFlow doesn't load. Reinstall it in this environment. It said:\n{asked.stderr[-1000:]}")
    if count := int(asked.stdout.split()[-1]):
        return [str(n) for n in range(count)] if given == "all" else given.split(",")[:count], ""
    complaints = (line.rpartition("] ")[2] for line in asked.stderr.splitlines())
    return [], "\n".join(dict.fromkeys(line for line in complaints if "cu" in line.lower() or "GPU" in line))


def _has_driver() -> bool:
    try:
        return bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


def no_gpu(reason: str) -> InputError:
    return InputError(
        "device=gpu was asked for, but Keras sees no GPU. Install the `gpu` extra and check `nvidia-smi`, "
        f"or leave the parameter out to train on the CPU.\n{reason}".strip()
    )


def choose_devices(machine: Machine) -> list[str]:
    """The device of each worker: a GPU each unless `jobs` says otherwise, or a share of the CPU."""
    gpus, reason = ([], "") if machine.device == "cpu" else find_gpus()
    if machine.device == "gpu" and not gpus:
        raise no_gpu(reason or "This process is given no GPU, or NVIDIA's driver (libcuda.so.1) is not installed.")
    if gpus:
        return [gpus[n % len(gpus)] for n in range(machine.jobs or len(gpus))]
    return [CPU] * (machine.jobs or min(cpu_count(), MOST_CPU_WORKERS))


def describe(machine: Machine) -> str:
    if machine.dask_address:
        return "the workers of a Dask cluster"
    devices = choose_devices(machine)
    if devices[0] != CPU:
        return f"{len(set(devices))} GPU(s), {len(devices)} fit(s) at once"
    reason = machine.device == "auto" and find_gpus()[1]
    unused = f". This machine has NVIDIA's driver, but TensorFlow can use no GPU:\n{reason}" if reason else ""
    return f"CPU, {cpu_count()} core(s), {len(devices)} fit(s) at once{unused}"


def dtype_policy(precision: str, device: str) -> str | None:
    """Keras' name for the 16-bit format to train in, if any. `auto` leaves a GPU at float32, for want of timings."""
    if precision == "mixed":
        return "mixed_float16" if device.startswith("gpu") else "mixed_bfloat16"
    flags = Path("/proc/cpuinfo")
    native = device.startswith("cpu") and flags.exists() and "avx512_bf16" in flags.read_text()
    return "mixed_bfloat16" if precision == "auto" and native else None
