"""Every parameter of a run, checked before anything starts, and the profiles that set them together."""

import difflib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

from tbm_helpers import paper
from tbm_helpers.errors import InputError
from tbm_helpers.reading import Reading

# The parameters that hold a path, and the words that each takes in place of one.
PATHS = {
    "data": ("oasis", "oasis-vbm"),
    "template": ("auto", "mni", "study"),
    "weights": ("hub", "none"),
    **dict.fromkeys(["labels", "anatomy", "out", "store"], ()),
}
# A position that is asked for must be met, while its default gives way to the view and the maps.
POSITIONS = ("first_mm", "spacing_mm")
# The smallest input that leaves AlexNet one pixel after its last pooling.
SMALLEST_INPUT = 67


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    def __init__(self, **given: Any) -> None:
        """None leaves a parameter at its default. A mistake raises `InputError`."""
        for name in given.keys() - type(self).model_fields:
            near = difflib.get_close_matches(name, type(self).model_fields, n=1, cutoff=0.45)
            hint = f"Did you mean {near[0]!r}?" if near else "`tbm parameters` lists them."
            raise InputError(f"There is no parameter {name!r} here. {hint}")
        try:
            super().__init__(**without_none(given))
        except ValidationError as error:
            lines = (f"Parameter {e['loc'][0]} can't be {e['input']!r}: {e['msg']}." for e in error.errors())
            raise InputError("\n".join(lines)) from None

    @field_validator("*", mode="before")
    @classmethod
    def _truth_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError("true and false don't fit here")
        return value


class Slicing(Parameters):
    pixels: Literal["fixed", "png"] = Field("fixed", description="One fixed scale, or the paper's PNG route")
    image_size: int = Field(SMALLEST_INPUT, ge=SMALLEST_INPUT, le=512, description="Side of the network's input")
    channels: int = Field(1, ge=1, le=3, description="Copies of the slice in the network's input")
    axial_slices: int = Field(paper.AXIAL_SLICES, ge=2, le=256, description="Axial or coronal slices, off ADNI's grid")
    first_mm: float = Field(paper.FIRST_MM, description="Position of the first, off ADNI's grid; coronal: -39")
    spacing_mm: float = Field(paper.SPACING_MM, gt=0, description="Their spacing, off ADNI's grid; coronal: 3")
    first_slice: int = Field(paper.FIRST_SLICE, ge=0, description="First voxel index, on ADNI's grid")
    last_slice: int = Field(paper.LAST_SLICE, ge=0, description="Last voxel index, on ADNI's grid")
    slice_step: int = Field(paper.SLICE_STEP, ge=1, description="Step in voxels, on ADNI's grid; 5 gives 14 slices")


class Splitting(Parameters):
    seed: int = Field(0, ge=0, lt=2**31, description="Seed of the simulation, the splits and the training")
    folds: int = Field(1, ge=1, le=20, description="Cross-validation folds by person; 1 is a single split")
    test_fraction: float = Field(paper.TEST_FRACTION, gt=0, le=0.5, description="Test share of a single split")
    validation_fraction: float = Field(paper.VALIDATION_FRACTION, gt=0, le=0.5, description="Share of the rest")


class Training(Parameters):
    epochs: int = Field(8, ge=1, le=10_000, description="Epochs; the one that does best on validation is kept")
    batch_size: int = Field(32, ge=2, le=4096, description="Images in a step")
    cosine_decay: bool = Field(True, description="Warm the learning rate up, then let it fall to zero along a cosine")
    class_weights: bool = Field(False, description="Weigh the groups equally in the loss")
    precision: Literal["auto", "float32", "mixed"] = Field(
        "auto", description="`mixed` trains in 16 bits; `auto` does so on a CPU that has bfloat16 instructions"
    )
    training_seed: int = Field(
        0, ge=0, lt=2**31, description="Seed of the starting weights, dropout and batch order; by default, `seed`"
    )


class Machine(Parameters):
    """Where a run happens. These never decide which run it is."""

    out: Path | None = Field(None, description="The run's folder")
    store: Path | None = Field(None, description="Where runs share maps and fits; by default, beside the run's folder")
    device: Literal["auto", "gpu", "cpu"] = Field("auto", description="`gpu` stops if there is none")
    jobs: int | None = Field(None, ge=1, le=1024, description="Fits or registrations at once")
    dask_address: str | None = Field(None, description="Scheduler of a Dask cluster that can reach the store")


class Source(Reading):
    """What decides a run's cohort, with the seed of a simulation or of a study template."""

    data: str | None = Field(None, description="Maps or T1 scans; `oasis` downloads some, and none simulates a cohort")
    labels: str | None = Field(None, description="The table of diagnoses")
    template: str = Field("auto", description="For T1 scans: `auto`, `mni`, `study` or a file")
    subjects: int = Field(170, ge=15, le=10_000, description="People to simulate")
    voxel_mm: float = Field(2.0, ge=1, le=6, description="Voxel size of the simulated maps")


class Settings(Machine, Training, Splitting, Slicing, Source):
    """A profile's settings, with the given ones laid over them."""

    profile: Literal["smoke", "demo", "full", "paper"] = Field("demo", description="A set of defaults")
    view: Literal["axial", "medial", "coronal"] = Field("axial", description="The slices of models 2 and 3")
    width: float = Field(1, ge=0.05, le=4, description="Filters and units of models 1 to 3, as a share of AlexNet's")
    optimizer: Literal["adam", "sgd"] = Field("adam", description="Adam, or SGD with momentum 0.9")
    learning_rate: float = Field(1e-4, gt=0, le=1, description="The learning rate at its peak")
    xla: bool = Field(False, description="Compile the training step with XLA")
    paper_sizes: bool = Field(False, description="Give each model at most the paper's number of people per group")
    weights: str = Field("none", description="Pretrained weights: `hub`, a folder, or `none` to leave those models out")
    repeats: int = Field(2, ge=1, le=100, description="Repeats of the recommended model's cross-validation")
    bootstraps: int = Field(2000, ge=100, le=100_000, description="Resamples behind each interval")
    predictor: str = Field("diagnosis", description="The label table's column whose effect notebook 09 tests")
    covariates: str = Field("auto", description="Columns to adjust it for, or `none`; `auto` is age, sex and site")
    inference: Literal["tfce", "cluster", "voxel"] = Field("tfce", description="TFCE, cluster mass, or the largest |t|")
    smoothing_mm: float = Field(0, ge=0, le=30, description="Full width at half maximum of notebook 09's smoothing")
    permutations: int = Field(1000, ge=20, le=100_000, description="Permutations behind each corrected map")

    def __init__(self, **given: Any) -> None:
        chosen = without_none(given)
        if "labels" in chosen and "data" not in chosen:
            raise InputError(
                f"{chosen['labels']}: labels were given without data. Add --data, the scans they describe."
            )
        profile = chosen.setdefault("profile", "full" if "data" in chosen else "demo")
        defaults = PROFILES.get(str(profile), {}) | {"training_seed": chosen.get("seed")}
        super().__init__(**given | defaults | chosen)

    @field_validator(*PATHS, mode="before")
    @classmethod
    def _absolute(cls, value: Any, info: ValidationInfo) -> Any:
        own_folder = info.field_name == "data" and isinstance(value, str) and Path(value).exists()
        if not isinstance(value, str | Path) or (value in PATHS[str(info.field_name)] and not own_folder):
            return value
        if not str(value).strip():
            raise ValueError("the path is empty")
        return str(Path(value).expanduser().absolute())

    def part(self, kind: type[BaseModel]) -> dict[str, Any]:
        """The settings of one kind that were given, or that the profile sets, as keyword arguments."""
        return self.model_dump(mode="json", include=set(kind.model_fields), exclude_unset=True)

    @property
    def slicing(self) -> dict[str, Any]:
        """For `plan_slices` and `make_slices`."""
        return self.part(Slicing)

    @property
    def splitting(self) -> dict[str, Any]:
        """For `make_splits`."""
        return self.part(Splitting)

    @property
    def reading(self) -> Reading:
        return Reading(**self.part(Reading))

    def identity(self) -> dict[str, Any]:
        """The settings that make a run what it is. Pretrained weights only add models to one."""
        unasked = dict.fromkeys(set(POSITIONS) - self.model_fields_set)
        return self.model_dump(mode="json", exclude={*Machine.model_fields, "weights"}) | unasked


PROFILES: dict[str, dict[str, Any]] = {
    "smoke": {
        "subjects": 30,
        "voxel_mm": 4.0,
        "epochs": 1,
        "bootstraps": 200,
        "permutations": 40,
        "repeats": 1,
        "width": 0.25,
    },
    "demo": {"width": 0.25, "epochs": 12, "learning_rate": 1e-3},
    "full": {"folds": 5, "epochs": 12, "permutations": 5000, "repeats": 5, "weights": "hub"},
    "paper": {
        "subjects": sum(group.subjects for group in paper.COHORTS["model1"].values()),
        "paper_sizes": True,
        "pixels": "png",
        "image_size": paper.INPUT_SIZE,
        "channels": paper.INPUT_CHANNELS,
        "optimizer": "sgd",
        "learning_rate": 1e-3,
        "epochs": 50,
        "permutations": 5000,
        "weights": "hub",
    },
}


def without_none(given: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if value is not None}
