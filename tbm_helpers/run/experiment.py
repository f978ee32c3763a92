"""A notebook's handle on its run: the settings, the cohort, and the results that it reads and writes."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.loading import Inspection
from tbm_helpers.errors import InputError
from tbm_helpers.learning.evaluation.metrics import score
from tbm_helpers.learning.slices import SliceSet, View, make_slices, paper_rows, plan_slices
from tbm_helpers.learning.splits import Split
from tbm_helpers.learning.training.architecture import layer_table
from tbm_helpers.learning.training.fitting import apply_network, fit_network
from tbm_helpers.learning.training.trained import Trained
from tbm_helpers.morphometry.features import Voxels, gather_voxels
from tbm_helpers.run.comparing import attempts, summarise
from tbm_helpers.run.folder import RunFolder
from tbm_helpers.run.kernels import Kernel
from tbm_helpers.run.maps import open_maps
from tbm_helpers.run.results import AGAIN, NOTEBOOK, Results, result_names
from tbm_helpers.run.series import KERNEL_LOG, run_notebook, series
from tbm_helpers.run.sharing import wait_for_earlier
from tbm_helpers.settings import Settings, Training, without_none
from tbm_helpers.storage import atomic, code_digest, digest, write_table
from tbm_helpers.store import Store
from tbm_helpers.views import output
from tbm_helpers.views.plots.performance import plot_learning


@dataclass(eq=False, repr=False)
class Run:
    """Made by `open_run`. As a cell's last line, it shows the settings in force."""

    given: dict[str, Any]
    passed_on: dict[str, Any]  # to a notebook that this one has to run first
    in_view: list[str]  # the settings to show
    cohort_settings: Settings
    home: RunFolder
    saved: Results
    input: Inspection | None  # the user's own data, if any
    headless: bool
    _read: dict[str, str | None] = field(default_factory=dict)  # the key of each result taken from elsewhere
    _fitted: dict[str, str] = field(default_factory=dict)
    _scored: set[str] = field(default_factory=set)
    _unfinished: str | None = None

    @cached_property
    def settings(self) -> Settings:
        return Settings(**self.given)

    @property
    def folder(self) -> Path:
        """Where this notebook's results go."""
        return self.saved.folder

    @property
    def store(self) -> Store:
        return self.home.store(self.settings)

    @cached_property
    def maps(self) -> Inspection:
        return open_maps(self.cohort_settings, self.home, self.input)

    @cached_property
    def cohort(self) -> Cohort:
        cohort = self.maps.cohort()
        if self.input is None or self.input is self.maps:
            return cohort
        of_maps = [line for line in cohort.account if line.startswith(("Image files", "The brains"))]
        covariates = self.input.scans.set_index("scan").drop(columns=cohort.scans.columns, errors="ignore")
        scans = cohort.scans.join(covariates, on="scan")
        return replace(cohort, scans=scans, account=(*self.input.account, f"After registration: {' '.join(of_maps)}"))

    @property
    def inspection(self) -> Inspection:
        return self.input or self.maps

    def __repr__(self) -> str:
        values = without_none(self.settings.model_dump(mode="json", include=set(self.in_view) - {"out"}))
        listed = ", ".join(f"{name}={values[name]!r}" for name in self.in_view if name in values)
        folder = self.folder.relative_to(self.home.folder.parent)
        return f"{fill(f'Settings in force: {listed}', 100)}\nResults go to {folder}"

    def slices(self, view: View | None = None, **changes: Any) -> SliceSet:
        """`make_slices` with this run's settings and any `changes` to them, stored for the next call."""
        view = view or self.settings.view
        recipe = plan_slices(self.cohort, view, **self.settings.slicing | changes)
        inputs = [code_digest(), self.cohort.fingerprint, recipe.to_json(), self.cohort.scans.to_json()]
        slices = SliceSet.load(self.store.keep("slices", inputs, lambda to: make_slices(self.cohort, recipe).save(to)))
        return slices.take(paper_rows(slices.table, view, self.settings.seed)) if self.settings.paper_sizes else slices

    def voxels(self) -> Voxels:
        """`gather_voxels`, stored for the next call."""
        inputs = [code_digest(), self.cohort.fingerprint]
        folder = self.store.keep("voxels", inputs, lambda to: gather_voxels(self.cohort).save(to / "voxels.npz"))
        return Voxels.load(folder / "voxels.npz")

    def fit(self, name: str, network: Any, slices: SliceSet, splits: Sequence[Split], **changes: Any) -> Trained:
        """`fit_network` with this run's settings and any `changes`. The result is scored, and saved under `name`."""
        self._unfinished = name  # until the end, so that a later cell can't pass an earlier result off as this one
        saved_as = self._name(pd.DataFrame({"model": name, "labels": slices.table.get("labels", ["true"])}))
        training = self.settings.part(Training) | without_none(changes)
        with output.live(lambda curves: plot_learning(name, curves, self.cohort.origin), self.headless) as watch:
            trained = fit_network(name, network, slices, splits, self.store, self.settings, watch, **training)
        paths = [f"models/{saved_as}-{split.unit}-fold{split.fold}" for split in splits] + [f"models/inputs/{saved_as}"]
        *fit_folders, inputs = (self.folder / path for path in paths)
        key = digest([(fit.folder.name, fit.split.test.tolist()) for fit in trained.fits])
        results = self._score(trained.predictions, slices.recipe.note)
        about = summarise(trained, results)
        with self.saved.replacing(saved_as, key, self._read, paths, **about):
            trained.save(inputs, fit_folders)
            self._add_rows(trained.predictions, results)
        self.saved.update("attempts", {f"{saved_as} {key}": about})
        self._fitted[saved_as], self._unfinished = key, None
        self.table(layer_table(network), f"{saved_as}_layers", rows=0)
        return trained

    def apply(self, network: Any, slices: SliceSet) -> np.ndarray:
        """A Keras network's output for every slice, computed where fits are: on a GPU, if the run has one."""
        return apply_network(network, slices, self.store, self.settings)

    def score(self, *predictions: pd.DataFrame, note: str = "") -> pd.DataFrame:
        """Score each model's predictions, and save both in place of that model's earlier rows."""
        self._require_finished()
        scored = []
        for rows in predictions:
            scored.append(self._score(rows, note))
            with self.saved.replacing(self._name(rows), digest(rows.to_json()), self._read, []):
                self._add_rows(rows, scored[-1])
            self._scored.add(self._name(rows))
        return pd.concat(scored, ignore_index=True)

    def _name(self, rows: pd.DataFrame) -> str:
        name, *others = result_names(rows).unique()
        if others or not re.fullmatch(r"\w+", name):
            raise InputError(f"Give one model at a time, named with letters, digits and _, not {[name, *others]}.")
        if self._read.get(name):
            raise InputError(f"{name} was made by another notebook, and this one has read it. Choose another name.")
        return str(name)

    def _score(self, predictions: pd.DataFrame, note: str) -> pd.DataFrame:
        results = score(predictions, self.settings.bootstraps, self.settings.seed)
        return results.assign(data=self.cohort.origin, note=" ".join([note, *self.cohort.notes]).strip())

    def _add_rows(self, predictions: pd.DataFrame, results: pd.DataFrame) -> None:
        self.saved.add_rows("predictions.csv", predictions.assign(data=self.cohort.origin))
        self.saved.add_rows("results.csv", results)

    def need(self, *names: str, notebook: str) -> None:
        """Take these results from the notebook with this number, which is run first if one is missing."""
        wait_for_earlier(notebook)
        if not set(names) <= set(self.saved.keys()):
            wait_for_earlier()  # one of them may be running that notebook already
        if missing := sorted(set(names) - set(self.saved.keys())):
            (maker,) = series(notebook)
            print(f"{missing[0]} is missing, so {maker.name} runs first, as it is saved on disk.", flush=True)
            run_notebook(Kernel(maker, self.folder / KERNEL_LOG), self.saved, self.passed_on, maker.stem)
        keys = self.saved.keys()
        if missing := [name for name in names if name not in keys]:
            raise InputError(f"Notebook {notebook} doesn't save {missing[0]}. Use the same name in both notebooks.")
        self._read |= {name: keys[name] for name in names}

    def available(self, *names: str, notebook: str = "") -> list[str]:
        """Those of these results that exist. What this notebook then saves is withdrawn if one changes or appears.

        Under `tbm run` it first waits for the notebook with this number, or for all earlier ones.
        """
        wait_for_earlier(notebook)
        keys = self.saved.keys()
        self._read |= {name: keys.get(name) for name in names}
        return [name for name in names if name in keys]

    def model(self, name: str, notebook: str) -> Trained:
        """A network that another notebook trained, with its slices, splits and starting weights."""
        self.need(name, notebook=notebook)
        return Trained.load(self.folder / "models" / "inputs" / name, self.folder / "models")

    def results(self, *names: str) -> pd.DataFrame:
        """These models' rows of `results.csv`, or every model's."""
        return self._rows("results.csv", names)

    def predictions(self, *names: str) -> pd.DataFrame:
        """These models' rows of `predictions.csv`."""
        return self._rows("predictions.csv", names)

    def _rows(self, table: str, names: Sequence[str]) -> pd.DataFrame:
        self._require_finished()
        if not names or not set(names) <= {*self._read, *self._fitted, *self._scored}:
            wait_for_earlier()
        if missing := sorted(set(names) - set(self.saved.keys())):
            raise InputError(f"{missing[0]} is not among this run's results. Run the cell that makes it.")
        return self.saved.rows(table, names or self.saved.keys())

    def networks(self) -> dict[str, Any]:
        """The `settings`, `scores` and training `seconds` of each network among the results."""
        wait_for_earlier()
        return self.saved.networks()

    def attempts(self, name: str) -> pd.DataFrame:
        """Every version of a network that was trained here or by `tbm run`, with the settings that differ."""
        self._require_finished()
        return attempts(name, [Results(self.home.folder), self.saved])

    def _require_finished(self) -> None:
        if self._unfinished:
            raise InputError(f"The fit of {self._unfinished} has not finished. Run its cell again before this one.")

    def try_again(self) -> None:
        """Have the next `tbm run` execute this notebook again, because something that it lacked may be there then."""
        with self.saved.replacing(f"{AGAIN}{os.environ.get(NOTEBOOK, '')}", "", {}, []):
            pass

    def path(self, name: str) -> Path:
        """A place in the results' folder, for a file that depends on no network."""
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        return self.folder / name

    @contextmanager
    def writing(self, name: str, *companions: str) -> Iterator[Path]:
        """The place for a file or folder that is withdrawn when a model that this notebook has used changes."""
        self._require_finished()
        with self.saved.replacing(name, "", {**self._read, **self._fitted}, [name, *companions]):
            yield self.path(name)

    def show(self, figure: Figure, name: str, private: bool = False) -> None:
        """Display a figure and save it as PNG and PDF. `private` marks one that shows a single person."""
        stem = f"figures/{'private/' * private}{name}"
        with self.writing(f"{stem}.png", f"{stem}.pdf") as picture:
            output.save_figure(figure, picture, picture.with_suffix(".pdf"))
        output.show_picture(picture)

    def table(self, table: pd.DataFrame, name: str, caption: str = "", rows: int | None = None) -> None:
        """Display a table, or its first `rows`, with the data's origin, and save all of it as CSV."""
        flat = table.reset_index() if any(table.index.names) else table
        with self.writing(f"tables/{name}.csv") as path:
            write_table(path, flat.assign(data=self.cohort.origin))
        if len(flat[:rows]):
            output.show_table(flat[:rows], f"{caption} ({self.cohort.origin})" if caption else self.cohort.origin)

    def say(self, text: str, method: str | None = None) -> None:
        """Display computed prose. With `method`, a name, it also goes into the report's methods."""
        self._require_finished()
        if method:
            with self.writing(f"methods/{method}.txt") as path, atomic(path) as partial:
                partial.write_text(text.replace("**", ""), encoding="utf-8")
        output.say(text)
