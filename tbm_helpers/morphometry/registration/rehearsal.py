"""Trying the chain on a simulated scan, whose true deformation is known."""

import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from nibabel.affines import from_matvec
from nibabel.eulerangles import euler2mat
from scipy import ndimage

from tbm_helpers.data.atlas import cerebra
from tbm_helpers.morphometry.registration.chain import Registered
from tbm_helpers.morphometry.registration.fields import blur, bounds, grid_of, points, sample, values
from tbm_helpers.morphometry.simulation.cohorts import SimulatedScan

REGIONS = ("lateral_ventricle", "hippocampus", "amygdala", "thalamus", "putamen", "caudate")


def as_scanned(person: SimulatedScan, nod_degrees: float = 12, shading: float = 0.25) -> Nifti1Image:
    """The scan as a scanner might give it: tilted, off centre, and brighter on the right than on the left."""
    lit = values(person.t1) * np.exp(shading * points(person.grid)[..., 0] / 70)
    pose = from_matvec(euler2mat(x=np.radians(nod_degrees), z=np.radians(5)), [8, -25, 30])
    return Nifti1Image(lit, pose @ person.grid.affine)


def with_atrophy(t1: Nifti1Image, hippocampus: np.ndarray, ventricles: np.ndarray, share: float) -> Nifti1Image:
    """The scan with `share` of the hippocampus turned into CSF, from its surface and the ventricles' side inwards.

    Nothing else moves, as in real atrophy and unlike in a smooth warp.
    """
    box = tuple(slice(max(span.start - 12, 0), span.stop + 12) for span in bounds(hippocampus))
    depth, away = (ndimage.distance_transform_edt(mask[box]) for mask in (hippocampus, ~ventricles))
    order = np.argsort(np.where(hippocampus[box], depth + 0.15 * away, np.inf), axis=None, kind="stable")
    lost = np.zeros(t1.shape, np.float32)
    lost[box][np.unravel_index(order[: round(share * hippocampus.sum())], depth.shape)] = 1
    lost = blur(lost, 0.5 / grid_of(t1).voxel_mm)
    return Nifti1Image(values(t1) * (1 - lost) + np.median(values(t1)[ventricles]) * lost, t1.affine)


def true_jacobian(person: SimulatedScan, registered: Registered) -> np.ndarray:
    """The truth on the maps' grid, without the part that the affine took."""
    truth = sample(person.jacobian, points(registered.template.grid), outside=None)
    return np.where(registered.mask, truth / registered.aligned.scale, 1)


def recovery(person: SimulatedScan, registered: Registered) -> pd.DataFrame:
    """Each region's volume against the template's, true and measured."""
    own, maps = cerebra().on(person.grid), registered.template.atlas
    rows = [
        (
            region,
            float(values(person.jacobian)[own.mask(region)].mean()),
            float(registered.jacobian[maps.mask(region)].mean()) * registered.aligned.scale,
        )
        for region in REGIONS
    ]
    return pd.DataFrame(rows, columns=["region", "true", "measured"])
