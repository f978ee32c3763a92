import os
import signal
import threading
import time
from contextlib import contextmanager

import pandas as pd
import pytest

from tbm_helpers import Settings, Store, fit_network, keras, make_slices, make_splits
from tbm_helpers.errors import InputError
from tbm_helpers.learning.training.pool import cluster
from tbm_helpers.morphometry.registration.workers import KILLED, each

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")


@contextmanager
def local_cluster(workers, retries=3):
    """Workers of one thread, as the docs advise, and without a GPU."""
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": retries}),
        distributed.LocalCluster(n_workers=workers, env={"CUDA_VISIBLE_DEVICES": ""}, **options) as local,
        distributed.Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture
def two_workers():
    with local_cluster(2) as client:
        yield client


@pytest.fixture(scope="module")
def one_worker():
    with local_cluster(1) as client:
        yield client


@pytest.fixture
def dense_folds(simulated):
    slices, layers = make_slices(simulated, "medial"), keras.layers
    network = keras.Sequential(
        [keras.Input(slices.shape), layers.Flatten(), layers.Dropout(0.5), layers.Dense(3, "softmax")]
    )
    network.compile("adam", "sparse_categorical_crossentropy")
    return "dense", network, slices, make_splits(slices, folds=3)


def kill_a_busy_worker(client, ready):
    """Start a thread that waits for `ready()`, and return the list in which it notes whom it killed."""
    pids, killed = client.run(os.getpid), []

    def watch():
        for _ in range(20_000):
            busy = [worker for worker, keys in client.processing().items() if keys] if ready() else []
            if busy:
                os.kill(pids[busy[0]], signal.SIGKILL)
                return killed.append(busy[0])
            time.sleep(0.01)

    threading.Thread(target=watch, daemon=True).start()
    return killed


def test_folds_on_a_cluster_survive_a_killed_worker_and_match_those_at_home(two_workers, dense_folds, tmp_path):
    work = dense_folds
    killed = kill_a_busy_worker(two_workers, lambda: list(tmp_path.glob("far/fits/[!.]*.npz")))
    far = fit_network(*work, Store(tmp_path / "far"), Settings(dask_address=two_workers.scheduler.address), epochs=20)
    near = fit_network(*work, Store(tmp_path / "near"), Settings(jobs=1), epochs=20)
    assert killed
    pd.testing.assert_frame_equal(far.predictions, near.predictions, atol=1e-4)


def test_registrations_on_a_cluster_survive_a_killed_worker(two_workers, tmp_path):
    from tbm_helpers.morphometry.registration.batch import make_maps
    from tbm_helpers.morphometry.registration.scans import scans_from_paths
    from tbm_helpers.morphometry.registration.template import mni_template
    from tbm_helpers.morphometry.simulation.cohorts import simulate_scan

    paths = [tmp_path / f"person{seed}.nii" for seed in range(2)]
    for seed, path in enumerate(paths):
        simulate_scan("CN", seed, voxel_mm=4).t1.to_filename(path)
    mni_template(4).save(tmp_path / "reference")
    killed = kill_a_busy_worker(two_workers, lambda: True)
    with cluster(Settings(dask_address=two_workers.scheduler.address)):
        quality = make_maps(scans_from_paths(paths), tmp_path / "maps", str(tmp_path / "reference/template.nii.gz"))
    assert killed
    assert quality.passed.tolist() == [True, True]


@pytest.mark.parametrize("tasks", [1, 3])
def test_a_single_worker_of_one_thread_does_all_the_work(one_worker, tasks):
    with cluster(Settings(dask_address=one_worker.scheduler.address)):
        ran_in = dict(each(os.getpid, {str(n): () for n in range(tasks)}, jobs=None))
    assert list(ran_in.values()) == list(one_worker.run(os.getpid).values()) * tasks
    assert dict(each(os.getpid, {"afterwards": ()}, jobs=None)) == {"afterwards": os.getpid()}


def test_a_scan_that_kills_every_worker_fails_alone():
    def work(number):
        return number or os.kill(os.getpid(), signal.SIGKILL)

    # It takes two workers with it. The third spares us a wait for restarts, which Dask doesn't always manage.
    with local_cluster(3, retries=0) as client, cluster(Settings(dask_address=client.scheduler.address)):
        results = dict(each(work, {str(n): (n,) for n in range(9)}, jobs=None))
    assert results == {"0": KILLED} | {str(n): n for n in range(1, 9)}


def test_a_gpu_is_looked_for_on_the_worker_and_not_on_the_login_node(tbm, one_worker, dense_folds, tmp_path):
    address = one_worker.scheduler.address
    arguments = ["--profile", "smoke", "--only", "00", "-p", "device", "gpu", "-p", "dask_address", address]
    started = tbm("run", *arguments, cwd=tmp_path)
    assert started.returncode == 0, started.stderr
    with pytest.raises(InputError, match=r"The worker on .* has none"):
        fit_network(*dense_folds, Store(tmp_path), Settings(device="gpu", dask_address=address), epochs=1)
