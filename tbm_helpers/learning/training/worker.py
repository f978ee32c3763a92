"""What a worker does: load the network that the notebook built, train it on one split, and store the result."""

import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from tbm_helpers.learning.slices import SliceSet
from tbm_helpers.learning.splits import Split
from tbm_helpers.learning.training.classifier import Classifier, predict
from tbm_helpers.learning.training.devices import count_gpus, dtype_policy, no_gpu
from tbm_helpers.learning.training.trained import load_start, load_uncompiled
from tbm_helpers.settings import Training
from tbm_helpers.storage import write_json, write_table
from tbm_helpers.store import Store


@dataclass(frozen=True, eq=False)
class Job:
    start: Path  # the network and the slices are folders of the store, named by their content
    slices: Path
    split: Split
    plan: Training
    store: Store

    @property
    def inputs(self) -> list[Any]:
        rows = [self.split.train.tolist(), self.split.validation.tolist()]
        return [self.start.name, self.slices.name, rows, self.plan.model_dump()]

    @property
    def folder(self) -> Path:
        return self.store.place("fits", self.inputs)


@contextmanager
def _on_device(wanted: str) -> Iterator[str]:
    """`wanted` is the `device` parameter. A worker computes on the first GPU that it can see."""
    from tbm_helpers.learning.training.backend import keras

    has_gpu = count_gpus() > 0
    if wanted == "gpu" and not has_gpu:
        raise no_gpu(f"The worker on {platform.node()} has none.")
    device = "gpu:0" if has_gpu and wanted != "cpu" else "cpu:0"
    with keras.device(device):
        yield device


def work(job: Job, wanted: str) -> None:
    with _on_device(wanted) as device:
        job.store.keep("fits", job.inputs, lambda folder: _fit(job, device, folder))
    for suffix in (".npz", ".csv"):
        job.folder.with_suffix(suffix).unlink(missing_ok=True)


def outputs(start: Path, slices: Path, wanted: str) -> np.ndarray:
    with _on_device(wanted):
        return predict(load_uncompiled(start), SliceSet.load(slices).pixels)


@lru_cache(maxsize=1)
def _loaded(start: Path, policy: str | None, device: str) -> tuple[Any, Any]:
    """A learner, and a copy to save: in float32, which runs anywhere, and with no optimiser, which would triple it."""
    from tbm_helpers.learning.training.epochs import Learner

    gc.collect()  # a Keras model is full of cycles, and holds its optimiser's memory until then
    return Learner(load_start(start, policy)), load_uncompiled(start)


def _fit(job: Job, device: str, folder: Path) -> None:
    slices, split = SliceSet.load(job.slices), job.split
    policy = dtype_policy(job.plan.precision, device)
    write_json(folder / "training.json", {"arithmetic": (policy or "float32").replace("_", " ")})
    learner, kept = _loaded(job.start, policy, device)
    learn, check = ((slices.pixels[rows], slices.targets[rows]) for rows in (split.train, split.validation))
    write_table(folder / "history.csv", learner.train(learn, check, job.plan, job.folder.with_suffix(".npz")))

    kept.set_weights(learner.network.get_weights())
    seen = np.union1d(split.train, split.validation)
    people = tuple(sorted(set(slices.table.participant_id.iloc[seen])))
    classifier = Classifier(kept, tuple(slices.groups), slices.recipe, people)
    classifier.save(folder)
    unseen = np.setdiff1d(np.arange(len(slices.pixels)), seen)
    values = np.full((len(slices.pixels), len(slices.groups)), np.nan, np.float32)
    values[unseen] = classifier.predict(slices.pixels[unseen])
    np.save(folder / "probabilities.npy", values)
