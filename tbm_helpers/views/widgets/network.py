"""What the network sees: one person's slices by both pixel routes, and where each split puts them."""

import math
from dataclasses import replace
from functools import lru_cache

import ipywidgets as ui
import numpy as np
from PIL import Image

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.errors import InputError
from tbm_helpers.learning.slices import LOG_RANGE, paper_rows, plan_slices, slice_table
from tbm_helpers.learning.splits import PARTITIONS, Split, make_splits
from tbm_helpers.settings import Settings
from tbm_helpers.views.style import PARTITION_COLOURS, SIDES
from tbm_helpers.views.widgets.canvas import FAINT, INK, PAPER, WIDTH, Canvas
from tbm_helpers.views.widgets.panel import Panel, row, scan_picker

UNUSED = "not used"
_ACROSS, _BLOCK = 12, 432
_PITCH = (WIDTH - 12) // _ACROSS


def network_view(cohort: Cohort, settings: Settings | None = None) -> "NetworkView":
    """A person's axial slices as the network gets them. With a run's `settings`, the partitions are that run's."""
    return NetworkView(cohort, settings or Settings())


class NetworkView(Panel):
    def __init__(self, cohort: Cohort, settings: Settings) -> None:
        super().__init__()
        self.cohort, self.recipe = cohort, plan_slices(cohort, "axial", **settings.slicing)
        self.table = slice_table(cohort, self.recipe)
        if settings.paper_sizes:
            self.table = self.table.iloc[paper_rows(self.table, "axial", settings.seed)]
        self._planes = lru_cache(maxsize=1)(lambda scan: cohort.planes(scan, self.recipe.cuts))
        self._unsplit = ""
        try:
            self.by_slice = self._partitions(make_splits(self.table, "slice", **settings.splitting)[0])
            self.by_person = list(map(self._partitions, make_splits(self.table, "subject", **settings.splitting)))
        except InputError as error:
            self.by_slice, self._unsplit = self._partitions(None), str(error)
            self.by_person = [self.by_slice]
        telling = (self.by_slice == "test").any(axis=1) & (self.by_person[0] == "test").any(axis=1)
        self.person = scan_picker(cohort.scans, int(telling.argmax()))
        self.fold = ui.Dropdown(options=range(1, len(self.by_person) + 1), description="Fold")
        self.factor = ui.FloatSlider(1, min=0.5, max=1.5, step=0.05, description="Multiply the map by")
        self.watch(self.person, self.fold, self.factor)
        folds = [self.fold] if len(self.by_person) > 1 else []
        self.start(row(self.person, *folds, self.factor), self.picture, self.readout)

    def _partitions(self, split: Split | None) -> np.ndarray:
        """The name of each slice's partition, a row per scan."""
        names = np.full((len(self.cohort.scans), len(self.recipe.cuts)), UNUSED, object)
        for name in PARTITIONS if split else ():
            names.flat[self.table.index[getattr(split, name)].to_numpy()] = name
        return names

    def pictures(self) -> tuple[np.ndarray, np.ndarray]:
        """The network's inputs for the chosen scan: on the fixed scale (-1 to 1), and by the PNG route (0 to 1)."""
        factor, planes = self.factor.value, self._planes(self.person.value)
        scaled = [plane + math.log(factor) if self.recipe.log_values else plane * factor for plane in planes]
        fixed, png = (
            np.array([recipe.picture(plane, cut[0]) for plane, cut in zip(scaled, recipe.cuts, strict=True)])
            for recipe in (replace(self.recipe, pixels="fixed"), replace(self.recipe, pixels="png"))
        )
        if self.recipe.log_values:
            # The square is padded with "no change" where it overhangs the grid, and that is background too.
            covered = replace(self.recipe, pixels="fixed").picture(np.full_like(planes[0], LOG_RANGE), axis=2)
            fixed += (1 - covered) * math.log(factor) / LOG_RANGE
        return fixed, png

    def draw(self) -> tuple[Image.Image, list[str]]:
        scan, (fixed, png) = self.person.value, self.pictures()
        by_slice, by_person = self.by_slice[scan], self.by_person[self.fold.index][scan]
        canvas = Canvas(_BLOCK * -(-len(fixed) // _ACROSS) + 32, self.cohort.origin)
        for number, (axis, index) in enumerate(self.recipe.cuts):
            left, top = 8 + _PITCH * (number % _ACROSS), _BLOCK * (number // _ACROSS)
            if number % _ACROSS == 0:
                self._headings(canvas, top)
            for y, levels in ((top + 34, (fixed[number] + 1) / 2), (top + 168, png[number])):
                box = (left, y, left + _PITCH - 3, y + _PITCH - 3)
                canvas.place(np.rint(levels.clip(0, 1) * 255).astype(np.uint8), box)
                if number % _ACROSS == 0:
                    canvas.text(box[0] + 2, y, SIDES[axis][0])
                    canvas.text(box[2] - 2, y, SIDES[axis][1], align=1)
            position = self.cohort.grid.positions_mm(axis)[index]
            canvas.text(left + _PITCH / 2, top + 267, f"{position:+.0f} mm", 20, FAINT, align=0.5)
            _badge(canvas, left, top + 330, by_slice[number])
            _badge(canvas, left, top + 396, by_person[number])
        return canvas.image, [*self._verdicts(scan), self.recipe.note]

    def _headings(self, canvas: Canvas, top: int) -> None:
        ends = "black is a quarter of the template’s volume, white four times it"
        canvas.text(8, top + 5, f"One fixed scale for everyone{f': {ends}' if self.recipe.log_values else ''}")
        canvas.text(8, top + 139, "The paper’s PNG route: each slice from its own lowest value to its own highest")
        canvas.text(8, top + 301, "Split by slice")
        canvas.text(8, top + 367, "Split by subject")

    def _seen(self, partitions: np.ndarray) -> float:
        """The share of test slices whose person also has a slice in training."""
        people, tests = self.cohort.scans.participant_id, (partitions == "test").sum(axis=1)
        return tests[people.isin(people[(partitions == "train").any(axis=1)])].sum() / tests.sum()

    def _verdicts(self, scan: int) -> list[str]:
        if self._unsplit:
            return ["This cohort can’t be split.", self._unsplit]
        people = self.cohort.scans.participant_id
        own = (people == people[scan]).to_numpy()
        tested, trained = ((self.by_slice[own] == name).sum() for name in ("test", "train"))
        by_person = self.by_person[self.fold.index][scan, 0]
        if by_person == UNUSED:
            return ["This person is not in the run’s sample of the paper’s size."]
        leak = ": the network is tested on someone it has seen" if tested and trained else ""
        return [
            f"By slice, {trained} of this person’s slices train and {tested} test{leak}.",
            f"By subject, all {self.by_slice[own].size} are in the {by_person} set. "
            f"The group to be learnt is {self.cohort.scans.diagnosis[scan]}.",
            f"Over the cohort, {self._seen(self.by_slice):.1%} of test slices come from someone in training when split "
            f"by slice, and {self._seen(self.by_person[self.fold.index]):.1%} when split by subject.",
        ]


def _badge(canvas: Canvas, left: int, top: int, partition: str) -> None:
    dark = partition in ("test", UNUSED)
    edge = INK if partition == "test" else None
    canvas.pen.rectangle((left, top, left + _PITCH - 4, top + 30), PARTITION_COLOURS.get(partition, PAPER), edge, 2)
    canvas.text(left + _PITCH / 2 - 1, top + 4, partition, 18, INK if dark else PAPER, align=0.5)
