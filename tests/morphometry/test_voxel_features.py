import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.affines import apply_affine, from_matvec

from tbm_helpers.data.loading import load_cohort
from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.features import Summariser, Voxels, gather_voxels
from tbm_helpers.morphometry.simulation.cohorts import simulate_cohort

SLOPE = np.array([0.004, -0.002, 0.006])


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    return load_cohort(simulate_cohort(tmp_path_factory.mktemp("simulated"), 15, voxel_mm=4))


@pytest.fixture(scope="module")
def ramps(tmp_path_factory):
    """Maps whose log J is linear in world position, on an uneven grid that no atlas fits."""
    folder, affine = tmp_path_factory.mktemp("ramps"), from_matvec(np.diag([2.0, 2, 1]), [-21, -30, -9])
    ramp = apply_affine(affine, np.moveaxis(np.indices((23, 25, 21)), 0, -1)) @ SLOPE
    for n in range(10):
        values = np.ones(ramp.shape, np.float32)
        values[2:20, 2:20, 4:16] = np.exp(ramp + 0.0101 * (n + 1))[2:20, 2:20, 4:16]
        nib.save(nib.Nifti1Image(values, affine), folder / f"p{n}_jacobian.nii.gz")
    table = pd.DataFrame({"participant_id": [f"p{n}" for n in range(10)], "diagnosis": ["CN", "AD"] * 5})
    table.to_csv(folder / "participants.tsv", sep="\t", index=False)
    return load_cohort(folder)


def test_a_block_of_a_linear_map_holds_the_value_at_its_own_world_position(ramps):
    voxels = gather_voxels(ramps)
    np.testing.assert_allclose(voxels.grid.voxel_mm, 4)
    expected = apply_affine(voxels.grid.affine, np.argwhere(voxels.mask)) @ SLOPE
    offsets = 0.0101 * (ramps.scans.participant_id.str[1:].astype(int).to_numpy() + 1)
    np.testing.assert_allclose(voxels.values, expected + offsets[:, None], atol=1e-5)


def test_without_an_atlas_regions_are_named_blocks(ramps):
    voxels = gather_voxels(ramps)
    assert not voxels.from_atlas
    assert voxels.regions.shape == (10, 18)
    # Thirds of the box are 12 mm apart from back to front, and 4 mm from bottom to top.
    ratio = voxels.regions.medial_front_top / voxels.regions.medial_back_bottom
    np.testing.assert_allclose(ratio, np.exp(SLOPE @ [0, 24, 8]), rtol=1e-5)


def test_a_region_is_the_mean_plain_jacobian_of_both_sides_at_full_resolution(simulated):
    voxels = gather_voxels(simulated, voxel_mm=12)
    both = np.isin(simulated.atlas.labels, [48, 99])
    expected = [np.exp(simulated.read(row).get_fdata()[both]).mean() for row in simulated.scans.index]
    assert voxels.from_atlas
    np.testing.assert_allclose(voxels.regions.hippocampus, expected, rtol=1e-5)


def test_saved_voxels_load_unchanged(simulated, tmp_path):
    before = gather_voxels(simulated)
    before.save(tmp_path / "voxels.npz")
    after = Voxels.load(tmp_path / "voxels.npz")
    pd.testing.assert_frame_equal(after.regions, before.regions)
    np.testing.assert_array_equal(after.image(after.values[3]).get_fdata(), simulated.read(3).get_fdata() * after.mask)
    np.testing.assert_array_equal(after.grid.affine, simulated.grid.affine)
    assert (after.grid.space, after.from_atlas, after.jacobians) == ("mni", True, True)


def test_a_voxel_size_of_zero_is_refused(ramps):
    with pytest.raises(InputError, match="above 0"):
        gather_voxels(ramps, 0)


def test_a_slab_does_not_report_a_region_from_its_sliver(simulated):
    slab = simulated.mask & (simulated.grid.positions_mm(2) >= -6)
    assert (slab & simulated.atlas.mask("hippocampus")).any()
    names = Summariser(simulated.grid, slab, simulated.atlas).region_names
    assert "lateral_ventricle" in names and "hippocampus" not in names
