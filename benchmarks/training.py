"""Training against default Keras, each side in fresh processes.

    python benchmarks/training.py rate               images a second: the same network on the same input
    python benchmarks/training.py route --data MAPS  from maps to a scored model 2, on one split by subject

`rate` trains on random pixels. The usual route is PNG files, 227 x 227 x 3 and a default `fit`; it gets its PNG files
from `tbm slices`, which is far quicker than med2image, and the same number of epochs.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from tbm_helpers.learning.evaluation.metrics import in_words, pick, score
from tbm_helpers.learning.training.devices import choose_devices, find_gpus, leave_gpus_to_workers
from tbm_helpers.run.cli import main as tbm

EPOCHS = 12
SHAPES = {(227, 227, 3): 192, (104, 88, 1): 1280, (67, 67, 1): 1920}  # and the images in an epoch
ON_A_CPU = [{}, {"precision": "float32"}, {"xla": True}]
ON_A_GPU = [{"xla": True}, {"xla": True, "precision": "mixed"}, {"xla": True, "jobs": 4}]
GPU_IMAGES = 4096


def apart(work: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def alexnet(shape: tuple[int, ...], **settings: Any) -> Any:
    """Notebook 05's network, compiled."""
    from notebook_cells import network_of

    return network_of("05", SimpleNamespace(shape=shape, groups=["CN", "MCI", "AD"]), profile="full", **settings)


def default_alexnet(shape: tuple[int, ...]) -> Any:
    import keras  # first, so that none of our settings reach TensorFlow

    network = alexnet(shape)
    network.compile(keras.optimizers.Adam(1e-4), "sparse_categorical_crossentropy", metrics=["accuracy"])
    return network


def default_rate(shape: tuple[int, ...], count: int) -> tuple[float, float]:
    """Images a second, and the floating-point operations that training takes for each."""
    network, rng = default_alexnet(shape), np.random.default_rng(0)
    x, y = rng.random((count, *shape), np.float32), rng.integers(0, 3, count)
    network.fit(x, y, verbose=0)
    start = time.perf_counter()
    network.fit(x, y, epochs=2, verbose=0)
    rate = 2 * count / (time.perf_counter() - start)
    products = [
        np.prod(each.kernel.shape) * np.prod(each.output.shape[1:-1])
        for each in network.layers
        if hasattr(each, "kernel")
    ]
    return rate, 2 * (3 * sum(products) - products[0])  # the first layer passes no gradient back


def our_rate(shape: tuple[int, ...], count: int, changes: dict[str, Any]) -> float:
    """All the workers together, each on a fit of its own, as in a run. Validation is timed too."""
    from tbm_helpers import Settings, SliceSet, Split, Store, fit_network
    from tbm_helpers.learning.slices import Recipe

    leave_gpus_to_workers()
    rows, settings = np.arange(count + 6), Settings(**changes)
    table = pd.DataFrame({"participant_id": rows.astype(str), "diagnosis": np.resize(["CN", "MCI", "AD"], len(rows))})
    recipe = Recipe("axial", (), (), "fixed", shape[0], True, False, "", channels=shape[2])
    slices = SliceSet(np.random.default_rng(0).random((len(rows), *shape[:2]), np.float32), table, recipe)
    workers = len(choose_devices(settings))
    splits = [Split(np.roll(rows[6:], fold), rows[:3], rows[3:6], "subject", 0, fold) for fold in range(workers)]
    with tempfile.TemporaryDirectory() as folder:
        work = (alexnet(shape, **changes), slices, splits, Store(Path(folder)))
        trained = fit_network("alexnet", *work, epochs=3, precision=settings.precision)
        return sum(count / each.history.seconds[1:].mean() for each in trained.fits)


def product_rate(dtype: str) -> float:
    from tbm_helpers.learning.training.backend import keras

    matrix, seconds = keras.ops.ones((4096, 4096), dtype), []
    for _ in range(4):
        start = time.perf_counter()
        keras.ops.convert_to_numpy(keras.ops.matmul(matrix, matrix)[0, 0])
        seconds.append(time.perf_counter() - start)
    return 2 * 4096**3 / min(seconds)


def rate() -> None:
    peaks = {dtype: apart(product_rate, dtype) for dtype in ("float32", "bfloat16")}
    print("Matrix products, GFLOP/s:", {dtype: round(peak / 1e9) for dtype, peak in peaks.items()})
    on_a_gpu = bool(find_gpus()[0])
    for shape, count in (dict.fromkeys(SHAPES, GPU_IMAGES) if on_a_gpu else SHAPES).items():
        theirs, operations = apart(default_rate, shape, count)
        print(f"{shape}: default Keras {theirs:.0f} images/s, {theirs * operations / 1e9:.0f} GFLOP/s")
        for changes in ON_A_GPU if on_a_gpu else ON_A_CPU:
            ours = apart(our_rate, shape, count, changes)
            print(
                f"  ours {changes}: {ours:.0f}, {ours / theirs:.2f} times, {ours * operations / 1e9:.0f} GFLOP/s",
                flush=True,
            )


def usual_route(data: str, folder: Path) -> pd.DataFrame:
    tbm(["slices", "--data", data, "--out", str(folder), "-p", "pixels", "png"])
    network = default_alexnet((227, 227, 3))
    import keras

    index, classes = pd.read_csv(folder / "index.csv", dtype=str), ["CN", "MCI", "AD"]
    pictures = (keras.utils.load_img(folder / name, target_size=(227, 227)) for name in index.file)
    x, y = (
        np.stack([keras.utils.img_to_array(each) / 255 for each in pictures]),
        pd.Index(classes).get_indexer(index.diagnosis),
    )
    train, validation, test = ((index.partition == name).to_numpy() for name in ("train", "validation", "test"))
    network.fit(x[train], y[train], epochs=EPOCHS, validation_data=(x[validation], y[validation]), verbose=0)
    answers = {f"p_{name}": p for name, p in zip(classes, network.predict(x[test], verbose=0).T, strict=True)}
    about = {"model": "model2", "split": "subject", "labels": "true", "level": "slice", "fold": 0, "leaked": False}
    return score(index[test].assign(**about, **answers))


def our_route(data: str, folder: Path) -> pd.DataFrame:
    from tbm_helpers import make_splits, open_run

    run = open_run(data=data, out=folder, epochs=EPOCHS)
    slices = run.slices("axial")
    run.fit("model2", alexnet(slices.shape), slices, make_splits(slices))
    return run.results("model2")


def route(data: str) -> None:
    for way in (our_route, usual_route):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            results = apart(way, data, Path(folder, "out"))
            seconds = time.perf_counter() - start
        found = {
            name: in_words(pick(results, "model2", level="subject", metric=name))
            for name in ("accuracy", "balanced_accuracy")
        }
        print(f"{way.__name__}: {seconds:.0f} s; one answer per person: {found}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["rate", "route"])
    parser.add_argument("--data", help="a cohort with three groups")
    given = parser.parse_args()
    if given.what == "route" and not given.data:
        parser.error("route needs --data")
    route(given.data) if given.what == "route" else rate()
