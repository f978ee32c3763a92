"""The model of a simulated person's local volumes. docs/simulation.md gives the source of each figure."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Literal, NamedTuple

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import from_matvec
from scipy import ndimage

from tbm_helpers import paper
from tbm_helpers.data.atlas import Atlas, cerebra, icbm152, resample
from tbm_helpers.data.grid import Grid
from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.simulation.anatomy import Anatomy, blurred
from tbm_helpers.reading import GROUPS

DEMOGRAPHICS = paper.COHORTS["model2"]
CORNER_MM, EXTENT_MM = (-80, -112, -78), (160, 192, 168)


class Change(NamedTuple):
    """A region's volume in CN, MCI and AD, in units of the controls' mean."""

    regions: tuple[str, ...]
    side: Literal["left", "right"] | None
    mean: tuple[float, ...]
    sd: tuple[float, ...]
    loadings: tuple[float, float, float]  # within a group: correlations with age, male sex and a shared severity


def _hippocampus(side: Literal["left", "right"], *published: tuple[float, float]) -> Change:
    """Each patient group gets the spread at which its published loss has its published Cohen's d."""
    control_sd = 0.14
    spreads = [(2 * (loss / d) ** 2 - control_sd**2) ** 0.5 for loss, d in published]
    means = [1 - loss for loss, _ in published]
    return Change(("hippocampus",), side, (1, *means), (control_sd, *spreads), (-0.3, 0, -0.85))


_VENTRICLES = ("lateral_ventricle", "inferior_lateral_ventricle")
_TEMPORAL = ("inferior_temporal", "middle_temporal", "fusiform", "parahippocampal")
CHANGES = {
    # Shi et al. 2009, doi:10.1002/hipo.20573
    "left hippocampus": _hippocampus("left", (0.129, 0.92), (0.242, 1.60)),
    "right hippocampus": _hippocampus("right", (0.111, 0.78), (0.231, 1.52)),
    # Means from Du et al. 2001, J Neurol Neurosurg Psychiatry 71:441; spreads assumed
    "entorhinal cortex": Change(("entorhinal",), None, (1, 0.87, 0.61), (0.24, 0.24, 0.21), (-0.2, 0, -0.6)),
    # Assumed
    "temporal cortex": Change(_TEMPORAL, None, (1, 0.96, 0.90), (0.09, 0.10, 0.10), (-0.3, 0, -0.5)),
    # Measured on 170 OASIS-1 maps
    "ventricles": Change(_VENTRICLES, None, (1, 1.136, 1.361), (0.418, 0.446, 0.348), (0.26, 0.21, 0.45)),
}


class Person(NamedTuple):
    age: float
    sex: str
    volumes: np.ndarray  # of each of CHANGES, in units of the controls' mean


def _in_group(figures: Sequence[float], diagnosis: str, effect: float) -> float:
    """A figure given for CN, MCI and AD, with its distance from the controls' scaled by `effect`."""
    return figures[0] + effect * (figures[GROUPS.index(diagnosis)] - figures[0])


def _log_volumes(diagnosis: str, effect: float) -> tuple[np.ndarray, np.ndarray]:
    """The centres and widths of the log-normal distributions that have the means and spreads of CHANGES."""
    mean = np.array([_in_group(change.mean, diagnosis, effect) for change in CHANGES.values()])
    sd = np.array([_in_group(change.sd, diagnosis, effect) for change in CHANGES.values()])
    variance = np.log1p((sd / mean) ** 2)
    return np.log(mean) - variance / 2, np.sqrt(variance)


def draw_person(diagnosis: str, effect: float, rng: np.random.Generator) -> Person:
    # Without an effect the groups' ages must not differ either, or age would carry one in.
    like = DEMOGRAPHICS[diagnosis if effect else "CN"]
    older, severity = rng.standard_normal(2)
    male = rng.random() < like.male / like.subjects
    loadings = np.array([change.loadings for change in CHANGES.values()])
    own = np.sqrt(1 - (loadings**2).sum(axis=1)) * rng.standard_normal(len(CHANGES))
    male_score = 2 * (male - like.male / like.subjects)
    centre, width = _log_volumes(diagnosis, effect)
    volumes = np.exp(centre + width * (loadings @ [older, male_score, severity] + own))
    return Person(round(like.age_mean + like.age_sd * older, 1), "M" if male else "F", volumes)


@dataclass(frozen=True, eq=False)
class Brain:
    """The template on one grid, with what it takes to draw people on it."""

    grid: Grid
    template: Nifti1Image
    atlas: Atlas
    mask: np.ndarray
    anatomy: Anatomy
    reach: np.ndarray  # the flat indices of the voxels that any change touches
    patterns: np.ndarray  # [changes, reach]: how each change spreads
    members: tuple[np.ndarray, ...]  # the flat indices of each change's own voxels

    def log_jacobian(self, person: Person, rng: np.random.Generator) -> np.ndarray:
        """Random anatomy with the person's regional volumes. Diagnosis reaches the map only through those volumes."""
        return self.with_volumes(self.anatomy.draw(rng), np.log(person.volumes))

    def true_effect(self, diagnosis: str, effect: float) -> np.ndarray:
        """The log-Jacobian of a group's median person less that of the median control."""
        patient, control = (
            self.with_volumes(self.anatomy.mean.copy(), _log_volumes(group, effect)[0]) for group in (diagnosis, "CN")
        )
        return (patient - control) * self.mask

    @cached_property
    def usual_volumes(self) -> np.ndarray:
        """Each region's mean Jacobian in controls, whose ventricles are far larger than the young template's."""
        expected = np.exp(self.anatomy.mean + (self.anatomy.sd**2).sum(axis=0) / 2)
        return np.array([expected.take(own).mean() for own in self.members])

    def with_volumes(self, field: np.ndarray, log_volumes: np.ndarray) -> np.ndarray:
        """Add to `field` as much of each pattern as gives each region its volume, by Newton's method."""
        wanted, amounts = log_volumes + np.log(self.usual_volumes), np.zeros(len(CHANGES), np.float32)
        before = [field.take(own) for own in self.members]
        for _ in range(4):
            sizes = [np.exp(values + amounts @ patterns) for values, patterns in zip(before, self._within, strict=True)]
            slopes = [patterns @ size / size.sum() for patterns, size in zip(self._within, sizes, strict=True)]
            amounts += np.linalg.solve(slopes, wanted - np.log([size.mean() for size in sizes]))
        field.put(self.reach, field.take(self.reach) + amounts @ self.patterns)
        return field

    @cached_property
    def _within(self) -> list[np.ndarray]:
        """All of `patterns`, in each region's own voxels."""
        return [self.patterns[:, self.reach.searchsorted(own)] for own in self.members]


def check_voxel_size(voxel_mm: float) -> None:
    if not 1 <= voxel_mm <= 8:
        raise InputError(f"Cannot simulate voxels of {voxel_mm} mm. Choose a size from 1 to 8 mm.")


@lru_cache(maxsize=2)
def brain(voxel_mm: float) -> Brain:
    check_voxel_size(voxel_mm)
    x, y, z = (round(extent / voxel_mm) for extent in EXTENT_MM)
    grid = Grid((x, y, z), from_matvec(np.eye(3) * voxel_mm, CORNER_MM), "mni")
    template, atlas = resample(icbm152(), grid), cerebra().on(grid)
    in_plane = ndimage.generate_binary_structure(2, 1)[..., None]
    mask = ndimage.binary_fill_holes((np.asarray(template.dataobj) > 0.1) | (atlas.labels > 0), in_plane)
    regions = np.array([atlas.mask(*change.regions, side=change.side) for change in CHANGES.values()])
    patterns = np.array([blurred(region, grid) for region in regions])
    reach = np.flatnonzero(patterns.any(axis=0))
    members = tuple(np.flatnonzero(region) for region in regions)
    spread = patterns.reshape(len(CHANGES), -1)[:, reach]
    anatomy = Anatomy.of(grid, np.asarray(template.dataobj), atlas, mask)
    return Brain(grid, template, atlas, mask, anatomy, reach, spread, members)
