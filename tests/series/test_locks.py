import errno
import fcntl
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from tbm_helpers import Store, storage
from tbm_helpers.errors import InputError
from tbm_helpers.run.series import _alone

LEASE_SECONDS = 1.0
JOB = f"""
import errno, fcntl, socket, sys, time
from pathlib import Path

def refuse(*_):
    raise OSError(errno.ENOSYS, "Function not implemented")

fcntl.flock, socket.gethostname = refuse, lambda: "another-node"
from tbm_helpers import Store, storage
from tbm_helpers.run.series import _alone

storage.LEASE_SECONDS, folder = {LEASE_SECONDS}, Path(sys.argv[1])
with _alone(folder):
    Store(folder).keep("fits", 1, lambda _: (print("working", flush=True), time.sleep(300)))
"""


@pytest.fixture
def no_flock(request, monkeypatch):
    """Lustre mounted without flock answers ENOSYS, and NFS without its lock service ENOLCK."""

    def refuse(*_):
        raise OSError(code := getattr(request, "param", errno.ENOSYS), os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setattr(storage, "LEASE_SECONDS", LEASE_SECONDS)


@contextmanager
def job_on_another_host(folder):
    with subprocess.Popen([sys.executable, "-c", JOB, folder], stdout=subprocess.PIPE, text=True) as job:
        try:
            assert job.stdout.readline() == "working\n"
            yield job
        finally:
            job.kill()


def test_without_flock_a_job_keeps_others_out_until_it_dies_and_then_its_locks_are_taken_over(no_flock, tmp_path):
    with job_on_another_host(tmp_path) as job:
        time.sleep(2 * LEASE_SECONDS)
        with pytest.raises(InputError, match="is using it"), _alone(tmp_path):
            pass
        job.send_signal(signal.SIGKILL)
    assert [path.read_text().count("another-node") for path in tmp_path.rglob("*.lease")] == [1, 1]
    with _alone(tmp_path):
        kept = Store(tmp_path).keep("fits", 1, lambda folder: (folder / "result").write_text("requeued"))
    assert (kept / "result").read_text() == "requeued"


@pytest.mark.parametrize("no_flock", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP], indirect=True)
def test_without_flock_writers_take_turns_and_may_lock_twice(no_flock, tmp_path):
    counter = tmp_path / "counter"
    counter.write_text("0")

    def count(_):
        with storage.locked(tmp_path / "lock"), storage.locked(tmp_path / "lock"):
            before = int(counter.read_text())
            time.sleep(0.01)
            counter.write_text(str(before + 1))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(count, range(12)))
    assert counter.read_text() == "12"


def test_other_errors_are_not_taken_for_a_lack_of_flock(tmp_path):
    (tmp_path / "lock").mkdir()
    with pytest.raises(IsADirectoryError):
        storage.locked(tmp_path / "lock")
