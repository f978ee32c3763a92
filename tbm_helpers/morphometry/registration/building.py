"""Choosing and making the template for a set of scans: ICBM152, a given file, or an average of controls."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from nibabel.affines import from_matvec

from tbm_helpers import storage
from tbm_helpers.data.atlas import Atlas, cerebra, resample
from tbm_helpers.data.cohort import groups_in
from tbm_helpers.data.files.volumes import content_hash, read_volume
from tbm_helpers.data.grid import Grid
from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.registration import chain, quality
from tbm_helpers.morphometry.registration.alignment import SLAB_MM, align, foreground, guide_to, thickness_mm
from tbm_helpers.morphometry.registration.fields import (
    bounds,
    box_around,
    inverse,
    moved,
    points,
    sample,
    values,
    within,
)
from tbm_helpers.morphometry.registration.template import (
    RECIPE,
    Template,
    maps_grid,
    mni_template,
    require_current,
    stored_template,
)
from tbm_helpers.morphometry.registration.workers import Failure, attempt, each
from tbm_helpers.progress import progress
from tbm_helpers.store import Store

MEMBERS, FEWEST_MEMBERS, MEMBER_SHARE, ROUNDS, PROBES = 40, 3, 0.6, 2, 3
OWN_FILES = ("template.json", "target.nii.gz", "atlas.nii.gz")  # beside a template that we saved


@dataclass
class Builder:
    """Makes templates in `store`, each under all that it depends on."""

    store: Store
    orientation: str
    jobs: int | None

    def choose(self, choice: str | Path | Template, scans: pd.DataFrame, seed: int) -> Path:
        """The folder of the template for `scans`, which has a `key` column that names each scan's content."""
        if isinstance(choice, Template):
            return self._kept(lambda: choice, choice.key, choice.members)
        if choice not in ("auto", "mni", "study"):
            return self._given(Path(choice).expanduser())
        probes = scans.sort_values("key").head(PROBES)
        start = self._kept(lambda: self._covered_by(probes), "mni", list(probes.key))
        members = choose_members(scans, seed)
        if choice == "study" and len(members) < FEWEST_MEMBERS:
            raise InputError(
                f"A study template needs at least {round(FEWEST_MEMBERS / MEMBER_SHARE)} controls, so that some are "
                "left to test on. Add controls, or use the template `mni`."
            )
        # A slab says too little to place ICBM152 exactly; other slabs like it are the better target.
        if choice == "study" or (
            choice == "auto" and len(members) >= FEWEST_MEMBERS and stored_template(start).is_slab
        ):
            return self._average(members, start)
        return start

    def _average(self, members: pd.DataFrame, start: Path) -> Path:
        """Register the members to the template in `start`, average them, and repeat with the average."""
        folder = start
        for number in range(1, ROUNDS + 1):
            folder = self._kept(
                partial(self._round, members, folder, number), stored_template(folder).key, list(members.key)
            )
        return folder

    def _kept(self, make: Callable[[], Template], *key: object) -> Path:
        def save(folder: Path) -> None:
            if isinstance(made := attempt(make), Failure):
                raise InputError(made.reason)
            made.save(folder)

        return self.store.keep("templates", (RECIPE, key), save)

    def _given(self, path: Path) -> Path:
        image = read_volume(path)
        if path.name == "template.nii.gz" and all(path.with_name(name).exists() for name in OWN_FILES):
            require_current(path.parent)
            saved = Template.load(path.parent)
            if image.shape == saved.grid.shape and np.allclose(values(image), saved.anatomy, atol=1e-3):
                return self._kept(lambda: saved, saved.key, saved.members)
        try:
            return self._kept(lambda: from_image(image), content_hash(path), image.affine.tolist())
        except InputError as error:
            raise InputError(f"{path} cannot be the template: {error}") from error

    def _covered_by(self, probes: pd.DataFrame) -> Template:
        """ICBM152; if most of the scans are slabs, only the planes that they reach."""
        whole = mni_template()
        heads = (attempt(foreground, read_volume(path, self.orientation)) for path in probes.path)
        slabs = [head for head in heads if not isinstance(head, Failure) and thickness_mm(head) < SLAB_MM]
        if len(slabs) <= len(probes) / 2:
            return whole
        placed = [found for slab in slabs if not isinstance(found := attempt(align, slab, whole.t1), Failure)]
        return _cut(whole, np.median([within(found.brain, points(whole.grid)) for found in placed], axis=0))

    def _round(self, members: pd.DataFrame, last: Path, number: int) -> Template:
        template = stored_template(last)
        tasks = {row.key: (row.path, self.orientation, last, number == ROUNDS) for row in members.itertuples()}
        sums, used = np.zeros((*template.grid.shape, 4)), []
        doing = f"Study template, round {number} of {ROUNDS}"
        for key, result in progress(each(_contribution, tasks, self.jobs), doing=doing, unit="scans", total=len(tasks)):
            if not isinstance(result, Failure):
                # Whole numbers add up to the same total in whatever order the scans finish.
                sums += np.rint(result * 4096)
                used.append(key)
        if len(used) < FEWEST_MEMBERS:
            raise InputError(
                f"Only {len(used)} of {len(members)} scans could be registered for the study template. "
                "Use the template `mni`, and see why in its qc.csv."
            )
        mean = (sums / 4096 / len(used)).astype(np.float32)
        return _recentred(replace(template, members=tuple(sorted({*used, *template.members}))), mean)


def choose_members(scans: pd.DataFrame, seed: int) -> pd.DataFrame:
    """A scan each of 40 random controls, but of no more than 60% of them. Without controls, of anyone."""
    own_groups = scans.diagnosis.dtype == "category"
    controls = scans[scans.diagnosis.isin(groups_in(scans)[:1] if own_groups else ["CN"])]
    people = (controls if len(controls) else scans).sort_values("scan").drop_duplicates("participant_id")
    # Drawn by each person's own hash, so that the order of the rows plays no part.
    draw = np.argsort([storage.digest(seed, person) for person in people.participant_id])
    return people.iloc[draw[: min(MEMBERS, int(MEMBER_SHARE * len(people)))]]


def from_image(image: Nifti1Image) -> Template:
    """A template in `image`'s own space, with or without a skull, with the atlas carried onto it."""
    icbm = mni_template()
    aligned = align(image, icbm.t1)
    if reason := quality.mismatch(chain.deform(aligned, _cut(icbm, within(aligned.brain, points(icbm.grid))))):
        raise InputError(reason)
    brain = Nifti1Image(values(aligned.brain), aligned.to_scan @ aligned.brain.affine)
    stand_in = Nifti1Image(values(guide_to(icbm.t1).brain), aligned.to_scan @ guide_to(icbm.t1).brain.affine)
    # On the image's own voxels, since interpolation would blur it and so make it differ from itself.
    own = box_around(values(stand_in) > 0.1, np.linalg.inv(brain.affine) @ stand_in.affine, 10, 1)
    box = Grid(own.shape, brain.affine @ own.affine)
    at = points(box)
    # It keeps its own intensities, to be corrected just as a scan's are.
    given = sample(aligned.head, moved(np.linalg.inv(aligned.to_scan), at), order=0, outside=None)
    corrected = sample(brain, at, order=0, outside=None)
    given *= (corrected > 0) / np.median(given[np.abs(corrected - 1) < 0.05])
    t1 = box.image(np.where(within(brain, at), given, sample(stand_in, at)))
    centres = points(icbm.grid)[icbm.atlas.labels > 0]
    in_mni = np.linalg.norm(moved(aligned.to_scan, centres) - centres, axis=1).mean() < 6
    grid = maps_grid(t1, "mni" if in_mni else "unknown")
    rough = Atlas(Nifti1Image(cerebra().labels, aligned.to_scan @ cerebra().image.affine)).on(grid)
    return _with_atlas(
        _cut(
            Template("a given template", t1, grid, rough, size=tuple(aligned.sizes.tolist())),
            within(brain, points(grid)),
        )
    )


def _cut(template: Template, seen: np.ndarray) -> Template:
    """Keep the axial planes in which most of the brain is `seen`."""
    brain = template.mask
    if seen[brain].mean() > 0.9:
        return template
    covered = (seen * brain).sum(axis=(0, 1)) > 0.75 * brain.sum(axis=(0, 1))
    if covered.sum() * template.grid.voxel_mm[2] < 12:
        raise InputError("The scans hold neither a whole brain nor an axial slab of one. Pass whole T1 scans.")
    return template.planes(bounds(covered[None, None])[2])


def _contribution(path: str, orientation: str, template: Path, refine: bool) -> np.ndarray:
    """A member's field, with its warped brain as a fourth component."""
    registered = chain.register(read_volume(path, orientation), stored_template(template), refine)
    if reason := quality.assess(registered)["reason"]:
        raise InputError(reason)
    return np.concatenate([registered.displacement, registered.warped[..., None]], axis=-1)


def _recentred(last: Template, mean: np.ndarray) -> Template:
    """The mean brain, moved by the mean field so that it has the members' shape and not the last template's."""
    grid, voxel_mm = last.grid, last.grid.voxel_mm[2]
    # A slab's grid is continued up and down, where the last template stays as the stand-in.
    low, high = maps_grid(last.t1, "unknown").positions_mm(2)[[0, -1]]
    below, above = (max(0, round(gap / voxel_mm)) for gap in grid.positions_mm(2)[[0, -1]] * [1, -1] - [low, -high])
    whole = Grid((*grid.shape[:2], below + grid.shape[2] + above), grid.affine @ from_matvec(np.eye(3), [0, 0, -below]))
    brain = values(resample(guide_to(last.t1).brain, whole))
    brain[:, :, below : below + grid.shape[2]] = mean[..., 3]
    source = inverse(Nifti1Image(mean[..., :3], grid.affine), points(whole))
    t1 = whole.image(sample(whole.image(brain), source, order=3).clip(0))
    return _with_atlas(replace(last, name="a study template", t1=t1))


def _with_atlas(template: Template) -> Template:
    """Register ICBM152 to the template like any scan, and read CerebrA's labels through that."""
    grid = template.grid
    at = chain.register(mni_template().t1, template).in_scan(points(grid))
    return replace(template, atlas=Atlas(grid.image(sample(cerebra().image, at, order=0))))
