"""From volumes to the 2D pictures that a network is given."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from PIL import Image

from tbm_helpers import paper
from tbm_helpers.data.atlas import cerebra
from tbm_helpers.data.cohort import Cohort, groups_in
from tbm_helpers.data.files.archives import READERS
from tbm_helpers.data.grid import AXES
from tbm_helpers.errors import InputError
from tbm_helpers.progress import progress
from tbm_helpers.settings import POSITIONS, Slicing
from tbm_helpers.storage import read_json, write_json

View = Literal["medial", "axial", "coronal"]
Cut = tuple[int, int]  # axis and index on the RAS grid

# The fixed scale runs from a quarter of the template's volume (-1) to four times it (+1).
LOG_RANGE = float(np.log(4))
# Coronal slices run through the hippocampus: in MNI space, and as shares of the brain's length from its back.
CORONAL_STACK, CORONAL_SHARES = {"first_mm": -39.0, "spacing_mm": 3.0}, (0.37, 0.56)
BY_INDEX, BY_HEIGHT = {"first_slice", "last_slice", "slice_step"}, {"axial_slices", "first_mm", "spacing_mm"}


@dataclass(frozen=True)
class Recipe:
    """Which planes to take and how to turn them into pixels. It travels with every model."""

    view: View
    cuts: tuple[Cut, ...]
    window: tuple[Cut, ...]  # first and last-plus-one voxel on each axis: a cube in millimetres around the brain
    pixels: Literal["fixed", "png"]
    size: int
    log_values: bool
    temporal: bool  # whether the planes are known to cross the temporal lobe
    note: str
    channels: int = 1

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Recipe":
        pairs: dict[str, Any] = {name: tuple(map(tuple, stored[name])) for name in ("cuts", "window")}
        return cls(**stored | pairs)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def values(self, plane: np.ndarray) -> np.ndarray:
        """A plane on the recipe's scale: -1 to 1 when fixed, 0 to 1 by the PNG route."""
        if self.pixels == "fixed":
            return np.clip(plane / LOG_RANGE, -1, 1)
        return png_route(np.exp(plane) if self.log_values else plane) / np.float32(255)

    def picture(self, plane: np.ndarray, axis: int) -> np.ndarray:
        """The network's input. The fixed route keeps proportions; the PNG route stretches the whole plane."""
        image = Image.fromarray(np.ascontiguousarray(self.values(plane), dtype=np.float32))
        if self.pixels == "fixed":
            (top, bottom), (left, right) = (self.window[other] for other in range(3) if other != axis)
            image = image.crop((left, top, right, bottom))
        return np.rot90(np.asarray(image.resize((self.size, self.size), Image.Resampling.BILINEAR)))

    def plane(self, picture: np.ndarray, axis: int, shape: tuple[int, ...]) -> np.ndarray:
        """Undo `picture`'s geometry: lay values over the plane across `axis` of a volume of this shape."""
        rows, columns = (shape[other] for other in range(3) if other != axis)
        window = [self.window[other] for other in range(3) if other != axis]
        (top, bottom), (left, right) = window if self.pixels == "fixed" else ((0, rows), (0, columns))
        image = Image.fromarray(np.ascontiguousarray(np.rot90(picture, -1), dtype=np.float32))
        image = image.resize((right - left, bottom - top), Image.Resampling.BILINEAR)
        return np.asarray(image.crop((-left, -top, columns - left, rows - top)))


@dataclass(frozen=True, eq=False)
class SliceSet:
    """A cohort's slices as a network takes them, with a table that says whose each one is."""

    pixels: np.ndarray  # (rows, size, size): the front or the top of the head up, the left hemisphere left
    table: pd.DataFrame  # the cohort's columns, and `row` (in the cohort), `axis`, `index` and `position_mm`
    recipe: Recipe

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one input to a network."""
        return (*self.pixels.shape[1:], self.recipe.channels)

    @property
    def groups(self) -> list[str]:
        return groups_in(self.table)

    @property
    def targets(self) -> np.ndarray:
        """Each row's diagnosis, as its place in `groups`."""
        return pd.Index(self.groups).get_indexer(self.table.diagnosis)

    def images(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """These rows as a network takes them."""
        return as_input(self.pixels[rows], self.recipe.channels)

    @property
    def scans(self) -> pd.DataFrame:
        """A row per scan, for models that take a whole scan."""
        return self.table.drop_duplicates("scan", ignore_index=True).drop(columns=["axis", "index", "position_mm"])

    def stacked(self) -> "SliceSet":
        """A row per scan, whose pixels are (slices, size, size), for networks that answer once for a person."""
        return replace(
            self, pixels=self.pixels.reshape(-1, len(self.recipe.cuts), *self.pixels.shape[1:]), table=self.scans
        )

    def take(self, rows: np.ndarray) -> "SliceSet":
        """Some rows, by their numbers or by a mask. The recipe loses any plane that none of them lies in."""
        rows = np.asarray(rows)
        table, recipe = self.table.iloc[rows].reset_index(drop=True), self.recipe
        if "axis" in table:
            planes = table.drop_duplicates(["axis", "index"])
            left = set(zip(planes.axis.map(AXES.index), planes["index"], strict=True))
            if len(cuts := tuple(cut for cut in recipe.cuts if cut in left)) < len(recipe.cuts):
                recipe = replace(recipe, cuts=cuts, temporal=False, note=_listed(planes))
        return SliceSet(self.pixels[rows], table, recipe)

    def save(self, folder: Path) -> None:
        np.save(folder / "pixels.npy", self.pixels)
        self.table.to_json(folder / "table.json", orient="table", index=False)
        write_json(folder / "recipe.json", self.recipe.to_json())

    @classmethod
    def load(cls, folder: Path) -> "SliceSet":
        recipe = Recipe.from_json(read_json(folder / "recipe.json"))
        return cls(np.load(folder / "pixels.npy"), pd.read_json(folder / "table.json", orient="table"), recipe)


def _listed(planes: pd.DataFrame) -> str:
    by_axis = planes.groupby("axis").position_mm.agg(lambda at: ", ".join(f"{mm:+.0f}" for mm in sorted(at)))
    return " ".join(f"The {axis} slices at {positions} mm." for axis, positions in by_axis.items())


def as_input(pixels: np.ndarray, channels: int) -> np.ndarray:
    return np.repeat(pixels[..., None], channels, axis=-1)


def png_route(plane: np.ndarray) -> np.ndarray:
    """The grey levels of med2image: each slice from its own minimum to its own maximum through `Greys_r`."""
    from matplotlib import cm, colors

    return cm.Greys_r(colors.Normalize()(plane), bytes=True)[..., 0]  # `colormaps` would build its table for each slice


def plan_slices(cohort: Cohort, view: View = "axial", **parameters: Any) -> Recipe:
    """Choose the paper's planes on this cohort's grid. `Recipe.note` says what they cover.

    `parameters` are those of `Slicing`, such as `spacing_mm`. One that can't be honoured raises `InputError`.
    """
    slicing, grid = Slicing(**parameters), cohort.grid
    fitting = BY_INDEX if grid.space == "adni" else BY_HEIGHT
    if view not in get_args(View):
        raise InputError(f"There is no {view!r} view. Choose from {', '.join(get_args(View))}.")
    if view == "coronal" and slicing.model_fields_set & BY_INDEX:
        raise InputError(
            "first_slice, last_slice and slice_step count axial planes. Leave them out for coronal slices."
        )
    if misplaced := sorted(slicing.model_fields_set & (BY_INDEX | BY_HEIGHT) - fitting):
        raise InputError(f"{misplaced[0]} doesn't apply to these maps' grid. Use {', '.join(sorted(fitting))}.")
    filled = [np.flatnonzero(cohort.mask.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1))]
    if view == "medial":
        cuts = [(axis, length // 2) for axis, length in enumerate(grid.shape)]
        temporal, note = False, "The middle slice of the volume on each axis."
    elif grid.space == "adni" and view == "axial":
        cuts, temporal, note = _by_index(cohort, slicing)
    else:
        cuts, temporal, note = _by_position(cohort, slicing, AXES.index(view), filled[AXES.index(view)])
    side_mm = max((planes[-1] - planes[0] + 3) * mm for planes, mm in zip(filled, grid.voxel_mm, strict=True))
    spans = [
        ((planes[0] + planes[-1] + 1) / 2, side_mm / mm / 2) for planes, mm in zip(filled, grid.voxel_mm, strict=True)
    ]
    window = tuple((int(np.floor(middle - half)), int(np.ceil(middle + half))) for middle, half in spans)
    logs = cohort.kind == "jacobian"
    return Recipe(view, tuple(cuts), window, slicing.pixels, slicing.image_size, logs, temporal, note, slicing.channels)


def _by_index(cohort: Cohort, slicing: Slicing) -> tuple[list[Cut], bool, str]:
    indices = range(slicing.first_slice, slicing.last_slice + 1, slicing.slice_step)
    if len(indices) < 2 or indices[-1] >= min(cohort.grid.shape):
        raise InputError(
            f"Slices {slicing.first_slice} to {slicing.last_slice} in steps of {slicing.slice_step} don't give two "
            f"planes of a {cohort.grid.shape} grid. Change first_slice, last_slice or slice_step."
        )
    cuts = [cohort.stored_cut(2, index) for index in indices]
    axis = cuts[0][0]
    note = f"{len(cuts)} {AXES[axis]} slices at voxel indices {indices[0]} to {indices[-1]} of ADNI's grid."
    usual = Slicing()
    return cuts, axis == 2 and usual.first_slice <= indices[0] < indices[-1] <= usual.last_slice, note


def _by_position(cohort: Cohort, slicing: Slicing, axis: int, filled: np.ndarray) -> tuple[list[Cut], bool, str]:
    positions, half, letter = cohort.grid.positions_mm(axis), cohort.grid.voxel_mm[axis] / 2, "xyz"[axis]
    start, end = positions[filled[0]] - half, positions[filled[-1]] + half
    asked = slicing.model_fields_set & set(POSITIONS)
    usual = Slicing(**CORONAL_STACK) if AXES[axis] == "coronal" else Slicing()
    slicing = slicing.model_copy(update=usual.model_dump(include=set(POSITIONS) - asked))
    wanted = slicing.first_mm + slicing.spacing_mm * np.arange(slicing.axial_slices)
    if asked == {"spacing_mm"}:  # the stack keeps its centre
        wanted += (usual.spacing_mm - slicing.spacing_mm) * (slicing.axial_slices - 1) / 2
    if cohort.grid.space == "adni":  # its header is not known to be in MNI's millimetres
        wanted = start + (end - start) * np.linspace(*CORONAL_SHARES, len(wanted))
    elif asked == {"spacing_mm"} and (wanted[0] < start or end < wanted[-1]):
        wanted += (start + end) / 2 - wanted.mean()
    reaches = start <= wanted[0] and wanted[-1] <= end
    if reaches:
        indices = np.unique(np.abs(positions[:, None] - wanted).argmin(axis=0))
    elif asked:
        raise InputError(
            f"{len(wanted)} slices {slicing.spacing_mm:g} mm apart, from {letter} = {wanted[0]:+.0f} mm, don't fit in "
            f"maps that run from {start:+.0f} to {end:+.0f} mm. Change spacing_mm, first_mm or axial_slices."
        )
    else:
        indices = np.unique(filled[((np.arange(len(wanted)) + 0.5) * len(filled) / len(wanted)).astype(int)])
    low, high = positions[indices[[0, -1]]]
    note = f"{len(indices)} {AXES[axis]} slices from {letter} = {low:+.0f} to {high:+.0f} mm, "
    note += f"about {(high - low) / max(len(indices) - 1, 1):.1f} mm apart. "
    if not reaches:
        note += f"Because the maps do not cover {letter} = {wanted[0]:+.0f} to {wanted[-1]:+.0f} mm, "
        note += "the slices were spread evenly over the available planes. "
    temporal = _span_hippocampus(cohort, axis, indices)
    note += "They span the hippocampus." if temporal else "They are not known to span the hippocampus."
    return [(axis, int(index)) for index in indices], temporal, note


def _span_hippocampus(cohort: Cohort, axis: int, indices: np.ndarray) -> bool:
    """Whether these planes cut it, with half of it between the outer two. Grazing its tail doesn't count."""
    if cohort.atlas is None:
        return False
    volumes = cohort.atlas.mask("hippocampus").sum(axis=tuple({0, 1, 2} - {axis})) * cohort.grid.voxel_mm.prod()
    return bool(
        volumes[indices].any() and volumes[indices[0] : indices[-1] + 1].sum() > cerebra().volumes().hippocampus / 2
    )


def slice_table(cohort: Cohort, recipe: Recipe) -> pd.DataFrame:
    """A row per slice, scan by scan."""
    cuts = pd.DataFrame(
        [(AXES[axis], index, cohort.grid.positions_mm(axis)[index]) for axis, index in recipe.cuts],
        columns=["axis", "index", "position_mm"],
    )
    return cohort.scans.drop(columns="path").reset_index(names="row").merge(cuts, how="cross")


def paper_rows(table: pd.DataFrame, view: View, seed: int) -> np.ndarray:
    """The rows of at most as many people per group as the paper used for this view, drawn at random."""
    groups = paper.COHORTS["model1" if view == "medial" else "model2"]
    if not set(table.diagnosis) <= set(groups):
        raise InputError("The paper gives sizes only for CN, MCI and AD. Set `-p paper_sizes false`.")
    people = table.drop_duplicates("participant_id").sample(frac=1, random_state=seed)
    ranks = people.groupby("diagnosis", observed=True).cumcount()
    kept = people[ranks < [groups[name].subjects for name in people.diagnosis]]
    return np.flatnonzero(table.participant_id.isin(kept.participant_id))


def make_slices(cohort: Cohort, view: View | Recipe = "axial", **parameters: Any) -> SliceSet:
    """Slice every scan, by a recipe or by the one that `plan_slices` makes from the same arguments."""
    if isinstance(view, Recipe) and parameters:
        raise InputError(f"A recipe already fixes {', '.join(parameters)}. Give those to `plan_slices`.")
    recipe = view if isinstance(view, Recipe) else plan_slices(cohort, view, **parameters)
    pixels = np.empty((len(cohort.scans), len(recipe.cuts), recipe.size, recipe.size), np.float32)

    def fill(row: int) -> None:
        for n, plane in enumerate(cohort.planes(row, recipe.cuts)):
            pixels[row, n] = recipe.picture(plane, recipe.cuts[n][0])

    rows = progress(range(len(pixels)), doing="Slicing", unit="maps")
    Parallel(READERS, require="sharedmem")(delayed(fill)(row) for row in rows)
    return SliceSet(pixels.reshape(-1, recipe.size, recipe.size), slice_table(cohort, recipe), recipe)
