import gzip

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import apply_affine, from_matvec
from nibabel.eulerangles import euler2mat

from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.warps import warp_jacobian

SHAPE = (9, 8, 7)
STRETCH = np.array([[1.2, 0.1, 0], [0.05, 0.9, 0.1], [0.1, 0, 1.3]])
VOXELS = np.moveaxis(np.indices(SHAPE), 0, -1)
AFFINES = [np.diag([2.0, 3, 4, 1]), np.diag([-2.0, 3, 4, 1]), from_matvec(euler2mat(0.5, 0.2, 0.1) * [2, 3, 4])]


def save(path, field, affine=AFFINES[0], intent=0, name=""):
    image = nib.Nifti1Image(field.astype(np.float32), affine)
    image.header["intent_code"], image.header["intent_name"] = intent, name
    image.to_filename(path)
    return path


@pytest.mark.parametrize("affine", AFFINES)
def test_a_linear_ants_field_gives_its_matrix_determinant(tmp_path, affine):
    lps = apply_affine(affine, VOXELS) * [-1, -1, 1]
    path = save(tmp_path / "1Warp.nii.gz", (lps @ STRETCH.T - lps)[:, :, :, None], affine, 1007)
    result = warp_jacobian(path)
    assert np.allclose(result.dataobj, np.linalg.det(STRETCH), atol=1e-4)
    assert np.allclose(result.affine, affine, atol=1e-5)


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("affine", AFFINES)
def test_a_linear_fsl_field_gives_its_matrix_determinant(tmp_path, affine, absolute):
    scaled = (VOXELS[::-1] if np.linalg.det(affine) > 0 else VOXELS) * [2, 3, 4]
    path = save(tmp_path / "field.nii", scaled @ STRETCH.T - (0 if absolute else scaled), affine, 2006)
    assert np.allclose(warp_jacobian(path, direction="forward").dataobj, np.linalg.det(STRETCH), atol=1e-4)


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("affine", AFFINES)
def test_a_linear_mrtrix_field_is_read_only_once_its_convention_is_stated(tmp_path, affine, absolute):
    scanner = apply_affine(affine, VOXELS)
    path = save(tmp_path / "field.nii", scanner @ STRETCH.T - (0 if absolute else scanner), affine)
    with pytest.raises(InputError, match="--convention"):
        warp_jacobian(path, direction="forward")
    assert np.allclose(warp_jacobian(path, "mrtrix", "forward").dataobj, np.linalg.det(STRETCH), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "stated", "message"),
    [
        ("q_1InverseWarp.nii", {}, "an inverse warp"),
        ("q_1Warp.nii", {"direction": "inverse"}, "an inverse warp"),
        ("renamed.nii", {}, "direction is unknown"),
        ("q_1Warp.nii", {"convention": "fsl"}, "marks it as a field of ANTs"),
    ],
)
def test_a_field_that_may_mean_the_opposite_is_refused(tmp_path, name, stated, message):
    with pytest.raises(InputError, match=message):
        warp_jacobian(save(tmp_path / name, np.zeros((*SHAPE, 1, 3)), intent=1007), **stated)


@pytest.mark.parametrize(
    ("field", "intent", "name", "message"),
    [
        (np.zeros((*SHAPE, 3)), 2007, "", "fnirtfileutils"),
        (np.zeros(SHAPE), 0, "", "not a displacement field"),
        (np.zeros((*SHAPE, 1, 3)), 1007, "NREG_TRANS", "which tool wrote it"),
        (np.full((*SHAPE, 3), np.nan), 2006, "", "NaN"),
        (np.random.default_rng(0).normal(500, 50, (*SHAPE, 3)), 2006, "", "no plausible deformation"),
    ],
)
def test_what_might_be_misread_is_refused(tmp_path, field, intent, name, message):
    with pytest.raises(InputError, match=f"odd.nii.*{message}"):
        warp_jacobian(save(tmp_path / "odd.nii", field, intent=intent, name=name), direction="forward")


def test_missing_and_damaged_files_are_refused(tmp_path):
    whole = save(tmp_path / "field.nii", np.zeros((*SHAPE, 3))).read_bytes()
    (tmp_path / "cut.nii.gz").write_bytes(gzip.compress(whole[:-40]))
    (tmp_path / "text.nii").write_text("not an image")
    for name in ("cut.nii.gz", "text.nii", "absent.nii"):
        with pytest.raises(InputError, match=name):
            warp_jacobian(tmp_path / name, "fsl", "forward")


@pytest.mark.parametrize("grid", ["ras", "las_anisotropic", "oblique"])
def test_jacobians_match_ants_own(real_data, grid):
    ours = warp_jacobian(real_data / f"warps/ants_{grid}_1Warp.nii.gz").get_fdata()[3:-3, 3:-3, 3:-3]
    theirs = nib.load(real_data / f"warps/ants_{grid}_jacobian.nii.gz").get_fdata()[3:-3, 3:-3, 3:-3]
    r = np.corrcoef(ours.ravel(), theirs.ravel())[0, 1]
    print(f"{grid}: r = {r:.4f}")
    assert r >= 0.995


def test_fsl_own_field_is_read_and_its_coefficients_are_refused(real_data):
    assert warp_jacobian(real_data / "warps/fsl_displacement.nii.gz", direction="forward").get_fdata().min() > 0
    with pytest.raises(InputError, match="coefficients"):
        warp_jacobian(real_data / "warps/fsl_coefficients.nii.gz")
