from dataclasses import replace

import numpy as np
import pytest
from nibabel import Nifti1Image
from scipy import ndimage

from tbm_helpers.data.grid import Grid
from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.jacobian import jacobian_determinant
from tbm_helpers.morphometry.registration import fields, rehearsal, volumetry
from tbm_helpers.morphometry.registration.alignment import align
from tbm_helpers.morphometry.registration.chain import register
from tbm_helpers.morphometry.registration.fields import values
from tbm_helpers.morphometry.registration.intensity import correct_bias, grey_matter
from tbm_helpers.morphometry.registration.quality import assess
from tbm_helpers.morphometry.registration.template import mni_template
from tbm_helpers.morphometry.simulation.cohorts import simulate_scan


@pytest.fixture(scope="module")
def template():
    return mni_template(4)


def test_a_tilted_shaded_scan_gives_back_its_true_volumes():
    person = simulate_scan("AD", 1, voxel_mm=2)
    registered = register(rehearsal.as_scanned(person), mni_template())
    regions = rehearsal.recovery(person, registered).set_index("region")
    assert regions.true.lateral_ventricle > 1.25
    assert regions.measured.lateral_ventricle == pytest.approx(regions.true.lateral_ventricle, rel=0.15)
    assert assess(registered)["reason"] == ""
    assert (registered.jacobian[~registered.mask] == 1).all()


def test_a_larger_head_changes_the_affine_scale_and_not_the_map(template):
    larger = register(Nifti1Image(values(template.t1), np.diag([1.06, 1.06, 1.06, 1]) @ template.t1.affine), template)
    assert larger.aligned.scale == pytest.approx(1.06**3, rel=0.01)
    assert np.median(larger.jacobian[larger.mask]) == pytest.approx(1, abs=0.01)
    ratios = volumetry.count(larger) / volumetry.count(register(template.t1, template))
    assert ratios.loc[volumetry.WRITTEN].to_numpy() == pytest.approx(1.06**3, rel=0.03)


def test_the_template_registered_to_itself_is_unchanged():
    own = register(mni_template().t1, mni_template())
    assert own.aligned.scale == pytest.approx(1, abs=0.003)
    assert np.abs(own.jacobian - 1).max() < 0.01


def test_a_scan_with_the_wrong_contrast_is_refused(template):
    t1 = values(template.t1)
    inverted = Nifti1Image(np.where(t1 > 0.2, 1.4 - t1, 0).astype(np.float32), template.t1.affine)
    with pytest.raises(InputError, match="lacks a T1 scan's contrast"):
        register(inverted, template)


def test_a_registration_that_ends_beside_the_template_fails_quality_control(template):
    own = register(template.t1, template)
    assert "does not match the template (" in assess(replace(own, warped=np.roll(own.warped, 4, 0)))["reason"]


@pytest.mark.parametrize(
    ("shape", "voxel_mm", "message"), [((9, 9, 9), 40, "voxels"), ((60, 60, 4), 2, "thick"), ((30, 30, 30), 4, "blank")]
)
def test_what_cannot_be_a_brain_is_refused_with_the_cause(template, shape, voxel_mm, message):
    data = np.random.default_rng(0).random(shape, np.float32) ** 2 * (message != "blank")
    with pytest.raises(InputError, match=message):
        align(Nifti1Image(data, np.diag([voxel_mm] * 3 + [1.0])), template.t1)


def test_a_known_bias_field_is_corrected(template):
    t1, at = template.t1, fields.points(fields.grid_of(template.t1)) / 70
    shading, brain = 0.3 * at[..., 0] - 0.3 * at[..., 2] ** 2, values(t1) > 0.6
    shaded = Nifti1Image(500 * values(t1) * np.exp(shading), t1.affine)
    left = np.log(values(correct_bias(shaded, t1))[brain] / values(correct_bias(t1, t1))[brain])
    assert left.std() < 0.25 * shading[brain].std()
    assert abs(left.mean()) < 0.05


def test_grey_matter_is_one_in_pure_grey_and_half_in_an_even_mix():
    t1 = np.array([0.2] * 500 + [0.6] * 500 + [1.0] * 500 + [0.8, 0.4])
    assert grey_matter(t1, t1 > 0)[[0, 500, 1000, -2, -1]] == pytest.approx([0, 1, 0, 0.5, 0.5], abs=0.01)


def test_a_fold_is_smoothed_away_and_the_rest_is_untouched():
    grid = Grid((24, 24, 24), np.eye(4))
    field = np.zeros((*grid.shape, 3), np.float32)
    field[6, 6, 6, 0], field[20:, :, :, 1] = 5, 0.25
    before = field.copy()
    assert jacobian_determinant(field, grid.affine).min() < 0
    assert fields.unfold(field, grid, np.ones(grid.shape, bool)).min() > 0
    assert (field[15:] == before[15:]).all()


def test_a_wide_collapse_is_smoothed_away_too():
    grid = Grid((40, 40, 40), np.eye(4))
    offset = fields.points(grid) - 19.5
    field = -1.5 * offset * np.exp(-(offset**2).sum(axis=-1, keepdims=True) / 120)
    assert fields.unfold(field, grid, np.ones(grid.shape, bool)).min() >= fields.SMALLEST_JACOBIAN


def test_blurring_by_matrix_products_is_the_usual_gaussian():
    data = np.random.default_rng(0).random((2, 39, 22, 7), np.float32)
    expected = ndimage.gaussian_filter(data, (0, 1, 2, 0.5), mode="nearest")
    assert np.allclose(fields.blur(data, np.array([1, 2, 0.5])), expected, atol=1e-5)


@pytest.mark.parametrize("shape", [(9, 12, 7), (9, 1, 2)])
@pytest.mark.parametrize(("outside", "beyond"), [(None, {"mode": "nearest"}), (-99, {"cval": -99})])
def test_sampling_is_the_usual_linear_interpolation(shape, outside, beyond):
    random = np.random.default_rng(0)
    field, at = random.random((*shape, 3)), random.integers(-8, 52, (fields.PIECE + 50, 3)) / 4
    expected = np.stack([ndimage.map_coordinates(field[..., n], at.T, order=1, **beyond) for n in range(3)], axis=-1)
    for data, wanted in ((field, expected), (field[..., 0], expected[:, 0])):
        assert np.allclose(fields.sample(Nifti1Image(data, np.eye(4)), at, outside=outside), wanted, atol=1e-5)


@pytest.mark.parametrize("shape", [(9, 12, 7), (2, 2, 2)])
def test_the_gradient_is_numpys(shape):
    image = np.random.default_rng(0).random(shape, np.float32)
    assert np.allclose(fields.gradient(image), np.gradient(image), atol=1e-6)


def test_shrinking_keeps_things_where_they_are():
    grid = Grid((12, 13, 14), np.array([[0, 1.0, 0, 5], [-2, 0, 0, 7], [0, 0, 1, -3], [0, 0, 0, 1]]))
    small = fields.shrink(grid.image(fields.points(grid) @ np.float32([1, 2, 3])), 4)
    assert small.shape == (6, 3, 3)
    assert np.allclose(small.dataobj, fields.points(fields.grid_of(small)) @ [1, 2, 3], atol=1e-4)
