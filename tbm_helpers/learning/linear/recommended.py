"""The recommended model as a run keeps it: one file of arrays and text, with what it takes to judge a new scan."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from tbm_helpers.data.atlas import Atlas
from tbm_helpers.data.checks import outlying
from tbm_helpers.data.cohort import Cohort, groups_in
from tbm_helpers.data.grid import Grid
from tbm_helpers.data.likeness import fine_detail
from tbm_helpers.data.sources.conventions import study_id
from tbm_helpers.errors import InputError
from tbm_helpers.learning.linear.norms import covariates_of
from tbm_helpers.learning.linear.severity import Preparation, SeverityModel, fit_severity, group_shares, medial_temporal
from tbm_helpers.morphometry.features import Summariser, Voxels
from tbm_helpers.morphometry.registration.template import Template
from tbm_helpers.storage import atomic

FORMAT = 1
FILE = "predictor.npz"
NOTICE = "For research, not for diagnosis."
SKETCH = 4000  # voxels kept of each training scan, to know it again
SAME_PERSON = 0.7  # docs/predict.md gives the correlations of rescans and of strangers


def _sketch(detail: np.ndarray) -> np.ndarray:
    kept = detail[:, :: -(-detail.shape[1] // SKETCH)]
    return kept / (np.linalg.norm(kept, axis=1, keepdims=True) + 1e-12)


def _traits(departures: np.ndarray, detail: np.ndarray) -> pd.DataFrame:
    spreads = {"spread": departures.std(axis=1), "roughness": detail.std(axis=1)}
    return pd.DataFrame({"level": departures.mean(axis=1)} | {name: np.log(sd + 1e-6) for name, sd in spreads.items()})


@dataclass(frozen=True, eq=False)
class RecommendedModel:
    """The ridge regression that `tbm predict` applies, with the controls' norms for each region."""

    about: dict[str, Any]
    arrays: dict[str, Any]

    @classmethod
    def fit(
        cls, cohort: Cohort, voxels: Voxels, views: Mapping[Preparation, np.ndarray], seed: int, performance: str
    ) -> "RecommendedModel":
        """Fit on the whole cohort. With measures that need a T1 scan, a second model serves for maps alone."""
        classes = groups_in(cohort.scans)
        average = voxels.values.mean(axis=0)
        # A training scan is part of the mean, which draws it nearer than a new one would be.
        departures = (voxels.values - average) * len(voxels.values) / (len(voxels.values) - 1)
        detail = np.stack([fine_detail(row, voxels.mask, voxels.grid.voxel_mm) for row in departures])
        controls = voxels.regions.loc[cohort.people.index[cohort.people.diagnosis == classes[0]]]
        arrays = {"affine": cohort.grid.affine, "brain": cohort.mask, "average": average}
        arrays |= {"sketches": _sketch(detail).astype(np.float16), "traits": _traits(departures, detail).to_numpy()}
        arrays |= {"controls": np.array([controls.mean(), controls.std()]), "control_regions": controls.to_numpy()}
        arrays |= {"control_covariates": covariates_of(cohort.scans.loc[controls.index])}
        arrays |= {"atlas": cohort.atlas.labels} if cohort.atlas else {}
        about = {"format": FORMAT, "classes": classes, "scale": cohort.scale, "kind": cohort.kind}
        about |= {"regions": list(controls), "coverage": cohort.statistics.coverage.quantile(0.1)}
        about |= {
            "simulated": cohort.simulated,
            "origin": cohort.origin,
            "notes": cohort.notes,
            "template": cohort.surveys[cohort.scans.path.iat[0]].template,
            "performance": performance,
            "shares": group_shares(cohort.scans),
            "study_ids": sorted(filter(None, map(study_id, cohort.people.participant_id))),
        }
        region = medial_temporal(voxels, cohort.atlas)
        of_maps = {view: x for view, x in views.items() if view.measure == "tbm"}
        for name, offered in ({"maps": of_maps} | ({"scans": views} if len(views) > len(of_maps) else {})).items():
            model, _ = fit_severity(offered, cohort.scans, np.arange(len(cohort.scans)), seed, region)
            arrays |= {f"{name}_weights": model.weights, f"{name}_logits": model.logits}
            about[f"{name}_views"] = model.views
        return cls(about, arrays)

    def save(self, folder: Path, cohort: Cohort) -> None:
        """The template goes along if `tbm` registered the cohort, so that new T1 scans can be treated alike."""
        reference = Path(cohort.references.get("target", "")).parent
        shutil.rmtree(folder / "template", ignore_errors=True)
        described = "target" in cohort.references and (reference / "template.json").is_file()
        if described and (template := Template.load(reference)).key == self.about["template"]:
            template.save(folder / "template")
        with atomic(folder / FILE) as partial:
            np.savez_compressed(partial, about=json.dumps(self.about), **self.arrays)

    @classmethod
    def load(cls, folder: Path) -> "RecommendedModel":
        try:
            with np.load(folder / FILE, allow_pickle=False) as stored:
                arrays = dict(stored)
            about = json.loads(arrays.pop("about").item())
            newer = about["format"] > FORMAT
        except (OSError, ValueError, KeyError, EOFError, BadZipFile) as error:
            raise InputError(f"{folder / FILE}: not a model that `tbm` saved. Run notebook 10 again.") from error
        if newer:
            raise InputError(f"{folder / FILE}: a newer version saved this model. Upgrade tbm-helpers to open it.")
        return cls(about, arrays)

    @property
    def grid(self) -> Grid:
        return Grid(self.arrays["brain"].shape, self.arrays["affine"])

    @cached_property
    def summariser(self) -> Summariser:
        atlas = Atlas(self.grid.image(self.arrays["atlas"])) if "atlas" in self.arrays else None
        return Summariser(self.grid, self.arrays["brain"], atlas)

    def describe(self, volume: np.ndarray, more: Mapping[str, np.ndarray] | None = None) -> dict[str, Any]:
        """One map's probabilities, checks and regional means. `more` has a T1 scan's other measures."""
        summariser, about = self.summariser, self.about
        measures = dict(more or {}) | {"tbm": summariser.blocks(volume)}
        name = "scans" if more and "scans_views" in about else "maps"
        chosen = tuple(Preparation(*view) for view in about[f"{name}_views"])
        model = SeverityModel(chosen, self.arrays[f"{name}_weights"], self.arrays[f"{name}_logits"])
        views = {v: v.of(measures[v.measure][None], summariser.mask, summariser.grid.voxel_mm) for v in chosen}
        row: dict[str, Any] = {
            f"p_{group}": p for group, p in zip(about["classes"], model.predict(views)[0], strict=True)
        }

        departure = measures["tbm"][None] - self.arrays["average"]
        detail = fine_detail(departure[0], summariser.mask, summariser.grid.voxel_mm)[None]
        traits = _traits(departure, detail)
        usual = pd.DataFrame(self.arrays["traits"], columns=traits.columns)
        likeness = self.arrays["sketches"].astype(np.float32) @ _sketch(detail)[0]
        scored = name == "scans" or "scans_views" not in about
        performance = about["performance"] if scored else "Its model of maps alone was not cross-validated."
        row["notice"] = " ".join([NOTICE, f"The run learnt from {about['origin']}.", performance, *about["notes"]])
        row |= {"in_training": bool(likeness.max() > SAME_PERSON)}
        row |= {"unlike_training": outlying(traits, usual, np.array([0.01, 0.05, 0.05]))[0]}

        own = pd.Series(summariser.regions(volume, about["kind"] == "jacobian"), summariser.region_names)
        return row | {"regions": own.reindex(about["regions"])}
