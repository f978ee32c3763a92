import os
import signal
import threading
import time

import pandas as pd
import pytest

from tbm_helpers import Settings, Store, fit_network, keras, make_slices, make_splits
from tbm_helpers.learning.training.pool import cluster

distributed = pytest.importorskip("distributed")


@pytest.fixture
def two_workers():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as local, distributed.Client(local, set_as_default=False) as client:
        yield client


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


def test_folds_on_a_cluster_survive_a_killed_worker_and_match_those_at_home(two_workers, simulated, tmp_path):
    slices, layers = make_slices(simulated, "medial"), keras.layers
    network = keras.Sequential(
        [keras.Input(slices.shape), layers.Flatten(), layers.Dropout(0.5), layers.Dense(3, "softmax")]
    )
    network.compile("adam", "sparse_categorical_crossentropy")
    work = ("dense", network, slices, make_splits(slices, folds=3))
    killed = kill_a_busy_worker(two_workers, lambda: list(tmp_path.glob("far/fits/[!.]*.npz")))
    far = fit_network(*work, Store(tmp_path / "far"), Settings(dask_address=two_workers.scheduler.address), epochs=20)
    near = fit_network(*work, Store(tmp_path / "near"), Settings(jobs=1), epochs=20)
    assert killed
    pd.testing.assert_frame_equal(far.predictions, near.predictions, atol=1e-4)


def test_registrations_on_a_cluster_survive_a_killed_worker(two_workers, tmp_path):
    from tbm_helpers.morphometry.registration.batch import make_maps
    from tbm_helpers.morphometry.registration.scans import scans_from_paths
    from tbm_helpers.morphometry.simulation.cohorts import simulate_scan

    paths = [tmp_path / f"person{seed}.nii" for seed in range(2)]
    for seed, path in enumerate(paths):
        simulate_scan("CN", seed, voxel_mm=3).t1.to_filename(path)
    killed = kill_a_busy_worker(two_workers, lambda: True)
    with cluster(Settings(dask_address=two_workers.scheduler.address)):
        quality = make_maps(scans_from_paths(paths), tmp_path / "maps", "mni")
    assert killed
    assert quality.passed.tolist() == [True, True]
