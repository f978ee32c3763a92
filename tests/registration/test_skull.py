from pathlib import Path

import numpy as np
import pytest
from nibabel import Nifti1Image
from scipy import ndimage

from tbm_helpers.data.files.volumes import read_volume
from tbm_helpers.morphometry.registration import volumetry
from tbm_helpers.morphometry.registration.alignment import align
from tbm_helpers.morphometry.registration.chain import register
from tbm_helpers.morphometry.registration.fields import grid_of, points, sample, values
from tbm_helpers.morphometry.registration.skull import depth_mm, find_brain
from tbm_helpers.morphometry.registration.template import mni_template

COLIN27 = Path("/usr/share/mricron/templates")
AFFINE = np.diag([2.0, 2, 2, 1])


@pytest.fixture(scope="module")
def brain():
    """The template with room around it, and each voxel's distance from it in mm."""
    padded = np.pad(values(mni_template(2).t1), ((8, 8), (8, 8), (30, 8)))
    return padded, ndimage.distance_transform_edt(~ndimage.binary_fill_holes(padded > 0.2)) * 2


def volumes(scan, template):
    return volumetry.volumes(register(scan, template)).set_index("region").volume_mm3


@pytest.mark.parametrize("contrast", [1, 2])
def test_a_scalp_and_a_neck_are_taken_off_and_the_cortex_is_not(brain, contrast):
    t1, gap = brain
    head = t1**contrast + 1.5 * ((gap > 7) & (gap < 15))
    head[35:80, 40:90, :45] += 0.7 * (gap[35:80, 40:90, :45] >= 15)
    head *= np.random.default_rng(0).normal(1, 0.02, head.shape)
    scan = Nifti1Image(head.astype(np.float32), AFFINE)
    aligned = align(scan, mni_template(2).t1)
    placed = Nifti1Image(values(aligned.brain), aligned.to_scan @ aligned.brain.affine)
    kept = sample(placed, points(grid_of(scan)), order=0) > 0
    assert aligned.had_skull and not kept[gap > 7].any()
    assert kept[t1 > 0.65].mean() > 0.995
    assert aligned.scale == pytest.approx(1, abs=0.07)


def test_a_wide_ventricle_that_a_slab_cuts_open_stays_in_the_brain(brain):
    t1, gap = brain
    head = t1 + 1.5 * ((gap > 7) & (gap < 15))
    head[ventricle := np.s_[50:62, 50:80, :]] *= 0.2
    slab = np.s_[:, :, 66:78]
    depth = depth_mm(Nifti1Image(t1, AFFINE))
    assert find_brain(Nifti1Image(head.astype(np.float32), AFFINE).slicer[slab], depth, 8)[ventricle].min() > 0.5


def test_the_fluid_that_a_loose_cut_leaves_adds_no_volume(brain):
    t1, gap = brain
    in_fluid = np.maximum(t1, np.random.default_rng(0).normal(0.3, 0.02, t1.shape) * (gap < 5))
    cuts = (in_fluid * ndimage.binary_fill_holes(t1 > 0.4), in_fluid)
    tight, loose = (volumes(Nifti1Image(cut.astype(np.float32), AFFINE), mni_template()) for cut in cuts)
    assert (loose / tight - 1).abs().max() < 0.03


@pytest.mark.skipif(not (COLIN27 / "ch2.nii.gz").exists(), reason="needs Debian's mricron-data")
def test_a_real_head_gives_the_volumes_of_its_brain_alone():
    head, alone = (volumes(read_volume(COLIN27 / f"{name}.nii.gz"), mni_template()) for name in ("ch2", "ch2bet"))
    gaps = (head / alone - 1).abs()
    assert gaps.max() < 0.06 and gaps.hippocampus < 0.01
