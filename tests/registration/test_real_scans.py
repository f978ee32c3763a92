"""One labelled scan of a 75-year-old: as it is, with atrophy planted, and damaged."""

from dataclasses import replace

import numpy as np
import pytest
from nibabel import Nifti1Image
from nibabel.affines import from_matvec
from nibabel.eulerangles import euler2mat
from scipy import fft, ndimage

from tbm_helpers.data.files.volumes import read_volume
from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.registration import rehearsal, volumetry
from tbm_helpers.morphometry.registration.chain import register
from tbm_helpers.morphometry.registration.fields import grid_of, points, sample, values
from tbm_helpers.morphometry.registration.quality import assess
from tbm_helpers.morphometry.registration.template import mni_template

RIGHT_HIPPOCAMPUS, LEFT_HIPPOCAMPUS, LATERAL_VENTRICLES, TEMPORAL_HORNS = 47, 48, (51, 52), (49, 50)
ETIV_MM3 = 1_317_000  # OASIS' own figure for this person


@pytest.fixture(scope="module")
def scan(real_data):
    return read_volume(real_data / "labelled-t1/1122_T1w.nii.gz")


@pytest.fixture(scope="module")
def labels(real_data):
    return values(read_volume(real_data / "labelled-t1/1122_labels.nii.gz"))


@pytest.fixture(scope="module")
def clean(scan):
    return register(scan, mni_template())


def test_an_old_brain_passes_with_the_labelled_overlap_and_volumes(scan, labels, clean):
    warped = sample(Nifti1Image(labels, scan.affine), clean.in_scan(points(clean.template.grid)), order=0)
    volumes, qc = volumetry.volumes(clean).set_index("region"), assess(clean)
    for region, ids, least in (("hippocampus", (47, 48), 0.75), ("lateral_ventricle", LATERAL_VENTRICLES, 0.82)):
        manual, atlas = np.isin(warped, ids), clean.template.atlas.mask(region)
        assert 2 * (manual & atlas).sum() / (manual.sum() + atlas.sum()) > least
        assert volumes.volume_mm3[region] == pytest.approx(np.isin(labels, ids).sum(), rel=0.15)
    assert qc["reason"] == "" and qc["etiv_mm3"] == pytest.approx(ETIV_MM3, rel=0.05)
    assert not {"entorhinal", "caudate", "inferior_lateral_ventricle"} & {*volumes.index}


def test_atrophy_shows_on_its_own_side_and_moves_nothing_far_away(scan, labels, clean):
    ventricles, template = np.isin(labels, LATERAL_VENTRICLES + TEMPORAL_HORNS), clean.template
    after = register(rehearsal.with_atrophy(scan, labels == LEFT_HIPPOCAMPUS, ventricles, 0.22), template)
    lost = (1 - volumetry.count(after) / volumetry.count(clean)).loc["hippocampus"]
    assert 0.16 < lost.left < 0.26 and abs(lost.right) < 0.01
    left = template.atlas.mask("hippocampus", side="left")
    assert after.tissue[left].sum() < 0.87 * clean.tissue[left].sum()
    assert after.jacobian[left].sum() < 0.92 * clean.jacobian[left].sum()
    far = template.mask & (ndimage.distance_transform_edt(~left, template.grid.voxel_mm) > 70)
    assert (np.abs(after.jacobian / clean.jacobian - 1)[far] > 0.05).mean() < 0.02
    assert assess(after)["reason"] == ""


def test_z_scoring_and_a_turned_header_change_nothing(scan, clean):
    t1 = values(scan)
    z_scored = (t1 > 0) * (t1 - t1[t1 > 0].mean()) / t1[t1 > 0].std()
    turned = from_matvec(euler2mat(*np.radians([20, 45, 25]))) @ scan.affine
    other = register(Nifti1Image(z_scored, turned), clean.template)
    assert other.aligned.scale == pytest.approx(clean.aligned.scale, rel=0.003)
    assert np.abs(np.log(other.jacobian / clean.jacobian))[clean.mask].mean() < 0.01


def damaged(kind, scan, labels, clean):
    t1, affine = values(scan), scan.affine
    voxels = np.moveaxis(np.indices(t1.shape), 0, -1)
    match kind:
        case "lesion":
            t1 = np.where(np.linalg.norm(voxels - voxels[labels == RIGHT_HIPPOCAMPUS].mean(0), axis=-1) < 22, 0, t1)
        case "top":
            t1 = t1 * (voxels[..., 2] < np.nonzero(t1)[2].max() - 25)
        case "voxels":
            affine = affine @ np.diag([0.8, 0.8, 0.8, 1])
        case "warped":
            mni = grid_of(clean.template.t1)
            return mni.image(sample(scan, clean.in_scan(points(mni))))
    return Nifti1Image(t1.astype(np.float32), affine)


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("lesion", "near the right"),
        ("top", "cut off"),
        ("voxels", "voxel size"),
        ("warped", "already been warped"),
    ],
)
def test_a_damaged_copy_fails_with_its_cause(scan, labels, clean, kind, cause):
    assert cause in assess(register(damaged(kind, scan, labels, clean), clean.template, refine=False))["reason"]


def nodded(t1):
    """The head moved by 4 mm while the outer lines of k-space were read."""
    inner = fft.rfftfreq(t1.shape[1])[:, None] < 0.08
    spectrum = np.where(inner, fft.rfft(t1, axis=1), fft.rfft(np.roll(t1, 4, 2), axis=1))
    return np.abs(fft.irfft(spectrum, t1.shape[1], axis=1))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda t1: 0.7 * t1 + 0.3 * np.roll(t1, 9, 1), "ghosting"),
        (lambda t1: ndimage.gaussian_filter(t1, 2), "blurred"),
        (nodded, "head motion"),
        (lambda t1: np.where(np.arange(t1.shape[2]) % 2, t1, np.roll(t1, 4, 1)), "odd and even slices"),
    ],
)
def test_an_artefact_is_named_even_if_the_registration_is_perfect(clean, spoil, cause):
    t1 = values(clean.aligned.brain)
    brain = Nifti1Image((t1 > 0) * spoil(t1), clean.aligned.brain.affine)
    assert cause in assess(replace(clean, aligned=replace(clean.aligned, brain=brain)))["reason"]


def test_a_small_hole_in_the_hippocampus_fails_unless_all_csf_was_blanked(clean):
    atlas = clean.template.atlas
    hole = atlas.mask("hippocampus") & (atlas.mask("hippocampus").cumsum().reshape(clean.warped.shape) < 150)
    assert "a hole" in assess(replace(clean, warped=clean.warped * ~hole))["reason"]
    assert assess(replace(clean, warped=clean.warped * ~hole * ~atlas.mask("lateral_ventricle")))["reason"] == ""


def test_a_label_image_is_refused(scan, labels):
    with pytest.raises(InputError, match="label image"):
        register(Nifti1Image(labels, scan.affine), mni_template())
