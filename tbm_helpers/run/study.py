"""A notebook's handle on its run: the settings, the cohort, and where its results go."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
from filelock import FileLock

from tbm_helpers import paper
from tbm_helpers.data.cohort import Cohort
from tbm_helpers.learning.evaluation.held_out import KEYS
from tbm_helpers.learning.evaluation.metrics import score
from tbm_helpers.learning.slices import Recipe, SliceSet, View, make_slices, paper_rows, plan_slices
from tbm_helpers.learning.splits import make_splits
from tbm_helpers.learning.training import fitting
from tbm_helpers.learning.training.devices import cluster
from tbm_helpers.run.folder import Run
from tbm_helpers.run.maps import open_maps, open_run
from tbm_helpers.settings import Settings, resolve
from tbm_helpers.storage import atomic, code_digest, digest, read_own_table, write_table
from tbm_helpers.views import output

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from tbm_helpers.data.loading import Inspection
    from tbm_helpers.morphometry.features import Voxels


def open_study(namespace: Mapping[str, Any] | None = None, **parameters: Any) -> Study:
    """Open the run that these parameters describe. A notebook passes `globals()`; a script passes keywords."""
    settings = resolve(_notebook_parameters(namespace or {}) | parameters)
    return Study(settings, *open_run(settings))


def _notebook_parameters(namespace: Mapping[str, Any]) -> dict[str, Any]:
    """The variables set in cells that start with "# Parameters": the notebook's own, and the one papermill adds.

    Taking the names from those cells lets a misspelt one fail, and keeps later variables from passing for settings.
    """
    cells = [cell for cell in namespace.get("In", ()) if cell.startswith("# Parameters")]
    if not cells:
        return {name: namespace[name] for name in Settings.model_fields if name in namespace}
    own, injected = (
        [cell for cell in cells if cell.startswith("# Parameters\n") == kind][-1:] for kind in (False, True)
    )
    assigned = (node for cell in own + injected for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Name))
    return {node.id: namespace[node.id] for node in assigned if isinstance(node.ctx, ast.Store)}


@dataclass(frozen=True, eq=False)
class Study:
    settings: Settings
    run: Run
    given: Inspection | None  # the user's own data, if any

    @cached_property
    def maps(self) -> Inspection:
        with cluster(self.settings):
            return open_maps(self.settings, self.run, self.given)

    @cached_property
    def cohort(self) -> Cohort:
        return self.maps.cohort()

    @property
    def inspection(self) -> Inspection:
        return self.given or self.maps

    def slices(self, recipe: Recipe | View = "axial") -> SliceSet:
        plan = plan_slices(self.cohort, recipe, self.settings) if isinstance(recipe, str) else recipe
        slices = make_slices(self.cohort, plan, self.cache("slices", plan.to_json()).with_suffix(".npy"))
        return (
            slices.take(paper_rows(slices.table, plan.view, self.settings.seed))
            if self.settings.paper_sizes
            else slices
        )

    def voxels(self) -> Voxels:
        from tbm_helpers.morphometry.features import Voxels, gather_voxels

        path = self.cache("voxels").with_suffix(".npz")
        if not path.exists():
            gather_voxels(self.cohort).save(path)
        return Voxels.load(path)

    def paper_fits(self, name: str) -> list[fitting.Fit]:
        """What notebooks 05 to 07 spell out, for later ones to reuse: the folds by subject, then the split by slice."""
        from tbm_helpers.learning.training import networks

        slices = self.slices(paper.MODELS[name].slices)
        splits = make_splits(slices, "subject", self.settings) + make_splits(slices, "slice", self.settings)
        return self.fit(fitting.tasks(name, getattr(networks, paper.MODELS[name].network), slices, splits))

    def paper_results(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The three models' predictions, and their results with those of always answering the largest class."""
        from tbm_helpers.learning.linear.baselines import largest_class

        predictions, results = [], []
        for name in paper.MODELS:
            fits = self.paper_fits(name)
            slices, by_subject = fits[0].task.slices, [fit.task.split for fit in fits[:-1]]
            predictions.append(fitting.held_out_predictions(fits))
            baseline = largest_class(slices.table, by_subject, f"{name}_largest_class")
            results.append(self.score(predictions[-1], baseline, note=slices.recipe.note))
        return pd.concat(predictions, ignore_index=True), pd.concat(results, ignore_index=True)

    def fit(self, todo: Sequence[fitting.Task], **changes: Any) -> list[fitting.Fit]:
        """Train what this run has not trained yet. `changes` overrides training settings for these tasks."""
        settings = Settings(**self.settings.model_dump() | changes)
        with cluster(settings):
            return fitting.fit(todo, settings, self.run.folder / "models")

    def score(self, *answers: pd.DataFrame, note: str = "") -> pd.DataFrame:
        """Score predictions, and put them in `predictions.csv` and `results.csv` in place of the same models' rows."""
        predictions = pd.concat(answers, ignore_index=True)
        results = score(predictions, self.settings.bootstraps, self.settings.seed)
        results = results.assign(data=self.cohort.origin, note=" ".join([note, *self.cohort.notes]).strip())
        self._merge("predictions.csv", predictions.assign(data=self.cohort.origin))
        self._merge("results.csv", results)
        return results

    def cache(self, name: str, *key: Any) -> Path:
        """A path for work that depends on the cohort and on `key`."""
        return self.run.folder / "cache" / f"{name}-{digest(code_digest(), self.cohort.fingerprint, key)}"

    def path(self, name: str) -> Path:
        """Where an output goes. A notebook run by hand, which may have been edited, keeps its outputs in `lab`."""
        path = self.run.folder / ("" if self.settings.out else "lab") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def show(self, figure: Figure, name: str, private: bool = False) -> None:
        """Display a figure and save it as PNG and PDF. `private` marks one that shows a single person."""
        stem = self.path(f"figures/{'private/' if private else ''}{name}")
        for suffix in (".pdf", ".png"):
            with atomic(stem.with_name(stem.name + suffix)) as partial:
                figure.savefig(partial, dpi=110)
        output.show_picture(stem.with_name(f"{stem.name}.png"))

    def table(self, table: pd.DataFrame, name: str, caption: str = "", rows: int | None = None) -> None:
        """Display a table, or its first `rows`, with the data's origin, and save all of it as CSV."""
        flat = table.reset_index() if any(table.index.names) else table
        write_table(self.path(f"tables/{name}.csv"), flat.assign(data=self.cohort.origin))
        if len(flat):
            output.show_table(flat[:rows], f"{caption} ({self.cohort.origin})" if caption else self.cohort.origin)

    say = staticmethod(output.say)

    def _merge(self, name: str, rows: pd.DataFrame) -> None:
        path = self.path(name)
        with FileLock(self.run.folder / ".tables.lock"):
            if path.exists():
                earlier = read_own_table(path)
                replaced = pd.MultiIndex.from_frame(earlier[KEYS]).isin(pd.MultiIndex.from_frame(rows[KEYS]))
                rows = pd.concat([earlier[~replaced], rows])
            write_table(path, rows.sort_values(KEYS, ascending=[True, False, False], kind="stable"))
