"""Fitting networks on splits: side by side, and never twice for the same data and settings."""

import gc
import hashlib
import os
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock
from joblib import Parallel, cpu_count, delayed

from tbm_helpers import __version__
from tbm_helpers.learning.evaluation.held_out import class_numbers, classes_of, tabulate
from tbm_helpers.learning.slices import SliceSet
from tbm_helpers.learning.splits import Split
from tbm_helpers.learning.training.classifier import Classifier
from tbm_helpers.learning.training.devices import choose_devices, count_gpus, cpu_workers, dtype_policy
from tbm_helpers.settings import Settings, Training
from tbm_helpers.storage import atomic, digest, read_json, write_table

# TensorFlow's memory grows from fit to fit. joblib then replaces the worker, which is what we want.
warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")

Network = Callable[[tuple[int, ...], int], Any]  # an input shape and a number of classes give a Keras model


@dataclass(frozen=True, eq=False)
class Task:
    """A network to train on one split. `name` becomes the `model` column of the results."""

    name: str
    network: Network
    slices: SliceSet
    split: Split


@dataclass(frozen=True, eq=False)
class Fit:
    """A finished task, read from its folder."""

    task: Task
    folder: Path

    @property
    def history(self) -> pd.DataFrame:
        curves = pd.read_csv(self.folder / "history.csv")
        return curves.assign(split=self.task.split.unit, fold=self.task.split.fold)

    @property
    def parameters(self) -> int:
        return int(read_json(self.folder / "classifier.json")["parameters"])

    def predict(self, split: Split | None = None, name: str | None = None) -> pd.DataFrame:
        """Predictions for the test rows of the fit's own split, or of another split of the same slices."""
        split = split or self.task.split
        values = np.load(self.folder / "probabilities.npy")[split.test]
        if np.isnan(values).any():
            raise ValueError("Some of these rows were used in training or validation.")
        return tabulate(name or self.task.name, self.task.slices.table, split, values)

    def classifier(self) -> Classifier:
        return Classifier.load(self.folder)


def tasks(name: str, network: Network, slices: SliceSet, splits: Iterable[Split]) -> list[Task]:
    return [Task(name, network, slices, split) for split in splits]


def held_out_predictions(fits: Iterable[Fit]) -> pd.DataFrame:
    return pd.concat([fit.predict() for fit in fits], ignore_index=True)


def fit(todo: Sequence[Task], settings: Settings, folder: Path) -> list[Fit]:
    """Train each task into a folder under `folder` that is named by its network, data, split and settings."""
    keys = {(task.network, task.slices): "" for task in todo}
    for network, slices in keys:
        keys[network, slices] = _content_key(network, slices, settings)
    fits = [Fit(task, folder / _name(task, keys[task.network, task.slices])) for task in todo]
    waiting = [each for each in fits if not (each.folder / "history.csv").exists()]
    if waiting:
        devices = choose_devices(settings, count_gpus())
        # A GPU takes its share of the fits one after another; elsewhere a fit goes to whichever worker is free.
        count = len(devices) if devices[0].startswith("gpu") and not settings.dask_address else len(waiting)
        lanes = (delayed(_work)(waiting[n::count], settings, n) for n in range(count))
        # A lone task stays in this process, which has Keras loaded and every core to itself.
        Parallel(1 if len(todo) == 1 and not settings.dask_address else len(devices), batch_size=1)(lanes)
    return fits


def build(network: Network, slices: SliceSet, settings: Settings, seed: int = 0, policy: str = "float32") -> Any:
    from tbm_helpers.learning.training.backend import keras

    keras.utils.clear_session(free_memory=False)
    keras.utils.set_random_seed(seed)
    keras.config.set_dtype_policy(policy)
    return network((*slices.pixels.shape[1:], settings.channels), len(classes_of(slices.table)))


def _content_key(network: Network, slices: SliceSet, settings: Settings) -> str:
    """Hash the built network, not its name or source: an edit anywhere behind it must give a new fit."""
    model = build(network, slices, settings)
    content = hashlib.sha256()
    for array in (*model.get_weights(), slices.pixels):
        content.update(np.ascontiguousarray(array).data)
    layers = re.sub(r'"shared_object_id": \d+', "", model.to_json())  # memory addresses
    people = slices.table[["participant_id", "diagnosis"]].to_numpy().tolist()
    return digest(__version__, content.hexdigest(), layers, people, slices.recipe.to_json(), settings.part(Training))


def _name(task: Task, content_key: str) -> str:
    split = task.split
    key = digest(content_key, split.train.tolist(), split.validation.tolist(), split.seed, split.fold)
    return re.sub(r"[^\w-]+", "_", f"{task.name}-{split.unit}-fold{split.fold}-{key[:12]}")


def _work(lane: Sequence[Fit], settings: Settings, number: int) -> None:
    # The thread count decides the order of sums, so it must not depend on how many fits are left.
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", str(max(1, cpu_count() // cpu_workers(settings))))
    os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
    from tbm_helpers.learning.training.backend import keras

    devices = choose_devices(settings, count_gpus())
    device = devices[number % len(devices)]
    for each in lane:
        each.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(each.folder / ".lock"), keras.device(device):
            if not (each.folder / "history.csv").exists():
                _fit_one(each.task, settings, each.folder, dtype_policy(settings.precision, device))
                gc.collect()  # a Keras model is full of cycles, and holds its optimiser's memory until then


def _fit_one(task: Task, settings: Settings, folder: Path, policy: str) -> None:
    from tbm_helpers.learning.training.epochs import train

    slices, split = task.slices, task.split
    classes = classes_of(slices.table)
    labels = class_numbers(slices.table, classes)
    seed = split.seed + split.fold
    network = build(task.network, slices, settings, seed, policy)
    learn, check = ((slices.pixels[rows], labels[rows]) for rows in (split.train, split.validation))
    history = train(network, learn, check, settings, seed, folder / "checkpoint.npz")

    seen = np.union1d(split.train, split.validation)
    people = tuple(sorted(set(slices.table.participant_id.iloc[seen])))
    # A fresh copy runs on any machine, and has no optimiser, whose memory would triple the file.
    kept = build(task.network, slices, settings, seed)
    kept.set_weights(network.get_weights())
    classifier = Classifier(kept, tuple(classes), slices.recipe, people)
    classifier.save(folder)
    unseen = np.setdiff1d(np.arange(len(labels)), seen)
    values = np.full((len(labels), len(classes)), np.nan, np.float32)
    values[unseen] = classifier.predict(slices.pixels[unseen])
    with atomic(folder / "probabilities.npy") as partial:
        np.save(partial, values)
    write_table(folder / "history.csv", history)  # last: it marks the fit as finished
    (folder / "checkpoint.npz").unlink(missing_ok=True)
