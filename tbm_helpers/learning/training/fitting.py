"""Fitting a network on its splits: side by side, and never twice for the same network, pixels, rows and settings."""

from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tbm_helpers.errors import InputError, resumable
from tbm_helpers.learning.slices import SliceSet
from tbm_helpers.learning.splits import PARTITIONS, Split
from tbm_helpers.learning.training.architecture import architecture_key, array_key, describe
from tbm_helpers.learning.training.pool import workers
from tbm_helpers.learning.training.trained import Fit, Trained, save_start
from tbm_helpers.learning.training.worker import Job, outputs, work
from tbm_helpers.progress import progress
from tbm_helpers.settings import Machine, Training
from tbm_helpers.storage import code_digest, read_json
from tbm_helpers.store import Store

Curves = dict[Split, pd.DataFrame]
KEPT = "Finished fits are kept, and the others up to their last checkpoint."


def fit_network(
    name: str,
    network: Any,
    slices: SliceSet,
    splits: Sequence[Split],
    store: Store,
    machine: Machine | None = None,
    watch: Callable[[Curves], None] | None = None,
    **parameters: Any,
) -> Trained:
    """Train a copy of a compiled Keras network, from its present weights, on each split. `network` is not changed.

    `parameters` are those of `Training`, such as `epochs`. `watch` is given the learning curves as they grow.
    """
    plan, machine = Training(**parameters), machine or Machine()
    _check(network, slices, splits, plan)
    start, pixels = _hand_over(network, slices, store)
    jobs = [Job(start, pixels, split, plan, store) for split in splits]
    if waiting := [job for job in jobs if not job.folder.exists()]:
        with resumable(KEPT), workers(machine, len(waiting)) as submit:
            _follow(name, jobs, [submit(work, job, machine.device) for job in waiting], watch)
    settings = _describe_rows(slices, splits) | describe(network) | plan.model_dump()
    settings |= read_json(jobs[0].folder / "training.json")
    return Trained(name, settings, slices, [Fit(job.split, job.folder) for job in jobs], start)


def apply_network(network: Any, slices: SliceSet, store: Store, machine: Machine) -> np.ndarray:
    """The network's output for every slice, computed by a worker and stored for the next call."""
    start, pixels = _hand_over(network, slices, store)

    def compute(folder: Path) -> None:
        with workers(machine, 1) as submit:
            np.save(folder / "outputs.npy", submit(outputs, start, pixels, machine.device).result())

    return np.asarray(np.load(store.keep("outputs", [start.name, pixels.name], compute) / "outputs.npy"))


def _hand_over(network: Any, slices: SliceSet, store: Store) -> tuple[Path, Path]:
    """Put both where a worker can read them, in folders that are named by their content."""
    built = [code_digest("learning/training"), architecture_key(network), array_key(network.get_weights())]
    start = store.keep("networks", built, lambda folder: save_start(network, folder))
    people = [slices.groups, *slices.table[["participant_id", "diagnosis"]].to_numpy().tolist()]
    pixels = store.keep("inputs", [array_key([slices.pixels]), people, slices.recipe.to_json()], slices.save)
    return start, pixels


def _check(network: Any, slices: SliceSet, splits: Sequence[Split], plan: Training) -> None:
    if not getattr(network, "compiled", False) or not network.built:
        raise InputError("Give a Keras model that starts with `keras.Input`, and call its `compile` first.")
    takes, gives = network.input_shape[1:], network.output_shape[1:]
    if (takes, gives) != (slices.shape, (len(slices.groups),)):
        raise InputError(
            f"The network takes {takes} and gives {gives}, but the slices are {slices.shape}, in {len(slices.groups)} "
            "groups. Build it again from `slices.shape` and `slices.groups`."
        )
    if plan.cosine_decay and isinstance(network.optimizer.get_config()["learning_rate"], dict):
        raise InputError("The optimiser has a schedule of its own. Pass `cosine_decay=False` to train with it.")
    if not splits or len({(split.unit, split.fold) for split in splits}) < len(splits):
        raise InputError("Give one or more splits, each with its own unit and fold, as `make_splits` does.")
    for split in splits:
        split.check(slices.table)


def _describe_rows(slices: SliceSet, splits: Sequence[Split]) -> dict[str, Any]:
    first, people = max(splits, key=lambda split: split.unit == "subject"), slices.table.participant_id
    return {
        "people": people.nunique(),
        "slices": slices.recipe.note,
        "inputs": f"{len(slices.pixels)} images of {' × '.join(map(str, slices.shape))}",
        "pixels": slices.recipe.pixels,
        "seed": first.seed,
        "folds": sum(split.unit == first.unit for split in splits),
        "people_split": " / ".join(str(people.iloc[getattr(first, part)].nunique()) for part in PARTITIONS),
    }


def _follow(name: str, jobs: list[Job], running: list[Future[None]], watch: Callable[[Curves], None] | None) -> None:
    """Wait for the workers, reading their progress from the curves that they write."""
    epochs, curves = jobs[0].plan.epochs, _curves(jobs)
    total, resumed = epochs * len(jobs), sum(map(len, curves.values()))
    with progress(doing=f"Training {name}", unit="epochs", total=total, initial=resumed, miniters=0) as line:
        while running:
            finished, unfinished = wait(running, timeout=1, return_when=FIRST_EXCEPTION)
            for future in finished:
                future.result()
            running, curves = list(unfinished), curves | _curves(jobs)
            done = [len(curves.get(job.split, ())) for job in jobs]
            under_way = [f"fit {n} of {len(jobs)} at epoch {at}" for n, at in enumerate(done, 1) if 0 < at < epochs]
            line.set_postfix_str(", ".join(under_way), refresh=False)
            if watch and sum(done) > line.n:
                watch(curves)
            line.update(sum(done) - line.n)


def _curves(jobs: list[Job]) -> Curves:
    curves = {}
    for job in jobs:
        with suppress(FileNotFoundError):
            finished = job.folder / "history.csv"
            curves[job.split] = pd.read_csv(finished if finished.exists() else job.folder.with_suffix(".csv"))
    return curves
