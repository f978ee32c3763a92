import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import apply_affine, from_matvec
from scipy.spatial.transform import Rotation

from tbm_helpers.morphometry.jacobian import jacobian_determinant


def triples(elements):
    return st.tuples(elements, elements, elements)


rotations = triples(st.floats(-3, 3)).map(lambda vector: Rotation.from_rotvec(vector).as_matrix())


@st.composite
def affines(draw):
    """Any spacing, axis order, handedness and tilt."""
    steps = np.diag(draw(triples(st.floats(0.5, 4)))) * draw(triples(st.sampled_from([-1, 1])))
    return from_matvec(draw(rotations) @ steps[:, draw(st.permutations(range(3)))], draw(triples(st.floats(-50, 50))))


def world(affine, shape=(5, 6, 7)):
    return apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))


@given(affines(), st.floats(0.5, 2))
def test_uniform_scaling_by_s_gives_s_cubed(affine, s):
    np.testing.assert_allclose(jacobian_determinant((s - 1) * world(affine), affine), s**3, rtol=1e-9)


@given(affines(), rotations)
def test_a_rotation_with_a_shift_gives_one(affine, rotation):
    x = world(affine)
    np.testing.assert_allclose(jacobian_determinant(x @ rotation.T + 7 - x, affine), 1, rtol=1e-9)


@given(affines(), triples(triples(st.floats(-2, 2).map(lambda value: round(value, 3)))))
def test_a_linear_map_gives_its_determinant_even_when_it_folds(affine, matrix):
    x = world(affine)
    found = jacobian_determinant(x @ np.transpose(matrix) - x, affine)
    np.testing.assert_allclose(found, np.linalg.det(matrix), atol=1e-8)


@given(affines())
def test_a_quadratic_field_gives_its_analytic_determinant_at_each_voxel(affine):
    x, y, z = np.moveaxis(world(affine), -1, 0) / 100
    field = 100 * np.stack([x**2, y * z, 0 * z], axis=-1)
    inner = (slice(1, -1),) * 3  # central differences are exact for a quadratic, and the faces have none
    np.testing.assert_allclose(jacobian_determinant(field, affine)[inner], ((1 + 2 * x) * (1 + z))[inner], atol=1e-9)


def test_real_warps_give_the_jacobians_that_ants_gives(real_data):
    warps = sorted((real_data / "warps").glob("ants_*_1Warp.nii.gz"))
    assert len(warps) == 3
    for path in warps:
        warp, theirs = nib.load(path), nib.load(path.with_name(path.name.replace("1Warp", "jacobian"))).get_fdata()
        ours = jacobian_determinant(warp.get_fdata()[:, :, :, 0] * [-1, -1, 1], warp.affine)
        ours, theirs = ours[2:-2, 2:-2, 2:-2], theirs[2:-2, 2:-2, 2:-2]  # the two tools treat the faces differently
        assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.999
        assert ours.mean() == pytest.approx(theirs.mean(), abs=0.005)
