"""A network trained on its splits, as plain files that later notebooks read."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tbm_helpers.errors import InputError
from tbm_helpers.learning.evaluation.held_out import tabulate
from tbm_helpers.learning.slices import SliceSet
from tbm_helpers.learning.splits import PARTITIONS, Split, Unit
from tbm_helpers.learning.training.classifier import Classifier
from tbm_helpers.settings import Training
from tbm_helpers.storage import read_json, write_json


def kept_epoch(history: pd.DataFrame) -> pd.Series:
    """The last epoch with the best validation score, which is the mean of accuracy and balanced accuracy.

    Accuracy alone favours always naming the largest group, and balanced accuracy alone, like the loss, favours a first
    epoch that has learnt nothing.
    """
    return history.loc[history.validation_score[::-1].idxmax()]


def save_start(network: Any, folder: Path) -> None:
    network.save(folder / "start.keras")
    write_json(folder / "compile.json", network.get_compile_config())


def load_uncompiled(folder: Path) -> Any:
    from tbm_helpers.learning.training.backend import keras

    return keras.saving.load_model(folder / "start.keras", compile=False, safe_mode=True)


def load_start(folder: Path, policy: str | None = None) -> Any:
    """A network as the notebook built and compiled it. `policy` is a 16-bit format for all but its last layer."""
    try:
        network = load_uncompiled(folder)
        for layer in _inner_layers(network)[:-1] if policy else ():
            layer.dtype_policy = policy
        network.compile_from_config(read_json(folder / "compile.json"))
    except (TypeError, ValueError) as error:
        raise InputError(
            "This network holds Python code, such as a Lambda or a layer or loss of your own, which a saved model "
            f"can't carry. Build it from Keras' own layers, `keras.ops` and losses. Keras said: {str(error)[:200]}"
        ) from None
    return network


def _inner_layers(layer: Any) -> list[Any]:
    return [layer, *(inner for child in getattr(layer, "layers", ()) for inner in _inner_layers(child))]


@dataclass(frozen=True, eq=False)
class Fit:
    """The network that one split gave."""

    split: Split
    folder: Path

    @property
    def history(self) -> pd.DataFrame:
        return pd.read_csv(self.folder / "history.csv")

    def classifier(self) -> Classifier:
        return Classifier.load(self.folder)


@dataclass(frozen=True, eq=False)
class Trained:
    name: str  # the `model` column of its results
    settings: dict[str, Any]  # of its slices, splits, layers and training, in words and numbers
    slices: SliceSet
    fits: Sequence[Fit]
    start: Path

    def network(self) -> Any:
        """The compiled network with its starting weights."""
        return load_start(self.start)

    @property
    def training(self) -> dict[str, Any]:
        """The settings to train another network as this one was trained."""
        return {name: self.settings[name] for name in Training.model_fields}

    @property
    def curves(self) -> dict[Split, pd.DataFrame]:
        return {fit.split: fit.history for fit in self.fits}

    def splits(self, unit: Unit) -> list[Split]:
        return [fit.split for fit in self.fits if fit.split.unit == unit]

    def predict(self, fit: Fit, split: Split, name: str) -> pd.DataFrame:
        """One fit's predictions for the test rows of any split of the same slices."""
        values = np.load(fit.folder / "probabilities.npy")[split.test]
        if np.isnan(values).any():
            raise InputError("Some of these rows were used in training or validation, so they can't test this fit.")
        return tabulate(name, self.slices.table, split, values)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """Each fit's predictions for its own test rows."""
        return pd.concat([self.predict(fit, fit.split, self.name) for fit in self.fits], ignore_index=True)

    def save(self, inputs: Path, fit_folders: Sequence[Path]) -> None:
        """Copy each fit to its folder, and what they were made from to `inputs`."""
        shutil.copytree(self.start, inputs)
        self.slices.save(inputs)
        fits = []
        for fit, folder in zip(self.fits, fit_folders, strict=True):
            shutil.copytree(fit.folder, folder)
            rows = {name: getattr(fit.split, name).tolist() for name in PARTITIONS}
            fits.append({"folder": folder.name, "split": vars(fit.split) | rows})
        write_json(inputs / "trained.json", {"name": self.name, "settings": self.settings, "fits": fits})

    @classmethod
    def load(cls, inputs: Path, models: Path) -> "Trained":
        stored = read_json(inputs / "trained.json")
        fits = [Fit(Split(**fit["split"]), models / fit["folder"]) for fit in stored["fits"]]
        return cls(stored["name"], stored["settings"], SliceSet.load(inputs), fits, inputs)
