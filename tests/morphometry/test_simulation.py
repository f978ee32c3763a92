import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.affines import apply_affine
from scipy import ndimage

from tbm_helpers import storage
from tbm_helpers.data.atlas import Atlas
from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.simulation import anatomy, population
from tbm_helpers.morphometry.simulation.cohorts import group_sizes, simulate_cohort, simulate_scan
from tbm_helpers.morphometry.simulation.flow import moser_flow

# Shi et al. 2009: (percent against controls, Cohen's d)
SHI = {
    ("MCI", "left"): (-12.9, 0.92),
    ("MCI", "right"): (-11.1, 0.78),
    ("AD", "left"): (-24.2, 1.60),
    ("AD", "right"): (-23.1, 1.52),
}


def small(folder, **changes):
    return simulate_cohort(folder, **{"subjects": 15, "voxel_mm": 8} | changes)


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def people(folder):
    return pd.read_csv(folder / "participants.tsv", sep="\t")


def maps(folder, names):
    return np.array([nib.load(folder / f"{name}_jacobian.nii.gz").get_fdata(dtype="f4") for name in names])


def difference(patients, controls):
    gap = patients.mean() - controls.mean()
    return 100 * gap / controls.mean(), abs(gap) / np.sqrt((patients.var() + controls.var()) / 2)


def draw_volumes(diagnosis, effect, count=8000):
    rng = np.random.default_rng(["CN", "MCI", "AD"].index(diagnosis))
    rows = [population.draw_person(diagnosis, effect, rng) for _ in range(count)]
    return pd.DataFrame([[row.age, *row.volumes] for row in rows], columns=["age", *population.CHANGES])


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = simulate_cohort(tmp_path_factory.mktemp("large"), {"CN": 300, "MCI": 300, "AD": 300}, voxel_mm=8)
    return folder, people(folder).diagnosis.to_numpy(), maps(folder, people(folder).participant_id)


@pytest.fixture(scope="module")
def controls():
    brain, rng = population.brain(2), np.random.default_rng(0)
    return np.array([brain.log_jacobian(population.draw_person("CN", 1, rng), rng) for _ in range(30)])


@pytest.fixture(scope="module")
def scan():
    return simulate_scan("AD", seed=0, voxel_mm=2)


def test_the_population_has_the_published_hippocampal_effect_sizes():
    drawn = {group: draw_volumes(group, 1) for group in ("CN", "MCI", "AD")}
    for (group, side), (percent, d) in SHI.items():
        found = difference(drawn[group][f"{side} hippocampus"], drawn["CN"][f"{side} hippocampus"])
        assert found == (pytest.approx(percent, abs=0.7), pytest.approx(d, abs=0.06))


@pytest.mark.parametrize(("group", "side"), SHI)
def test_the_written_maps_measure_as_published_within_sampling_error(large, group, side):
    folder, diagnosis, jacobians = large
    volumes = jacobians[:, Atlas(nib.load(folder / "reference/atlas.nii.gz")).mask("hippocampus", side=side)].mean(1)
    percent, d = SHI[group, side]
    found = difference(volumes[diagnosis == group], volumes[diagnosis == "CN"])
    assert found == (pytest.approx(percent, abs=3.3), pytest.approx(d, abs=0.28))  # three standard errors


def test_the_true_effect_map_is_the_difference_between_the_groups(large):
    folder, diagnosis, jacobians = large
    truth = nib.load(folder / "reference/true_effect_AD.nii.gz").get_fdata()
    seen = np.log(jacobians[diagnosis == "AD"]).mean(0) - np.log(jacobians[diagnosis == "CN"]).mean(0)
    assert (seen * truth).sum() / (truth**2).sum() == pytest.approx(1, abs=0.15)
    untouched = (truth == 0) & population.brain(8).mask
    standard_error = np.log(jacobians[:, untouched]).std(0) * np.sqrt(2 / 300)
    assert np.abs(seen[untouched] / standard_error).max() < 5


def test_without_an_effect_the_groups_are_one_population(tmp_path):
    patients, controls = draw_volumes("AD", 0), draw_volumes("CN", 0)
    assert ((patients.mean() - controls.mean()).abs() / controls.std() < 0.05).all()
    assert not nib.load(small(tmp_path, effect=0) / "reference/true_effect_AD.nii.gz").get_fdata().any()


def test_controls_vary_as_real_brains_do_that_took_no_part_in_the_fit(controls):
    """The figures are those of the 14 younger people in docs/simulation.md."""
    mask = population.brain(2).mask
    residuals = (controls - controls.mean(0)) / np.sqrt(1 - 1 / len(controls))

    def correlation(one, other):
        both = mask[one] & mask[other]
        return np.corrcoef(residuals[:, one][:, both].ravel(), residuals[:, other][:, both].ravel())[0, 1]

    assert residuals[:, mask].std() == pytest.approx(0.29, abs=0.03)
    assert correlation(np.s_[3:], np.s_[:-3]) == pytest.approx(0.67, abs=0.04)  # 6 mm
    assert correlation(np.s_[6:], np.s_[:-6]) == pytest.approx(0.28, abs=0.04)  # 12 mm
    assert correlation(np.s_[39:0:-1], np.s_[41:]) == pytest.approx(0.33, abs=0.05)  # left against right


def test_controls_have_the_ventricles_of_real_older_brains_in_a_brain_of_the_templates_size(controls):
    brain = population.brain(2)
    assert np.exp(controls[:, brain.atlas.mask("lateral_ventricle")]).mean() == pytest.approx(2.6, rel=0.2)
    assert np.exp(controls[:, brain.mask]).mean() == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("voxel_mm", [2, 4, 8])
def test_each_scale_has_the_correlations_of_its_gaussian_whatever_the_voxels(voxel_mm):
    brain = population.brain(voxel_mm)
    x, y = brain.grid.positions_mm(0), brain.grid.positions_mm(1)
    for scale, (sideways, lengthways, _) in zip(anatomy.SCALES, brain.anatomy.kernels, strict=True):
        expected = np.exp(-(((y[:, None] - y) / scale.width_mm) ** 2) / 4)
        np.testing.assert_allclose(lengthways @ lengthways.T, expected, atol=0.02)
        assert (sideways[x == -48] @ sideways[x == 48].T).item() == pytest.approx(scale.symmetry, abs=0.01)


@pytest.mark.parametrize("voxel_mm", [2, 8])
def test_a_map_has_exactly_its_persons_regional_volumes(voxel_mm):
    brain, rng = population.brain(voxel_mm), np.random.default_rng(0)
    person = population.Person(75, "F", np.array([0.5, 1.3, 0.4, 0.9, 3.0]))
    jacobian = np.exp(brain.log_jacobian(person, rng))
    regions = [brain.atlas.mask(*change.regions, side=change.side) for change in population.CHANGES.values()]
    volumes = [jacobian[region].mean() for region in regions] / brain.usual_volumes
    np.testing.assert_allclose(volumes, person.volumes, rtol=1e-3)


def test_maps_are_positive_marked_simulated_and_one_in_the_background(large):
    folder, _, jacobians = large
    assert jacobians.min() > 0
    assert (jacobians[:, nib.load(folder / "reference/mask.nii.gz").get_fdata() == 0] == 1).all()
    assert nib.load(folder / "sim-001_jacobian.nii.gz").header["descrip"] == b"simulated"
    assert storage.read_json(folder / "cohort.json")["simulated"] is True


def test_a_cohorts_map_is_the_jacobian_of_a_fold_free_deformation(tmp_path, scan):
    written = maps(simulate_cohort(tmp_path, {"AD": 1}, seed=0, voxel_mm=2), ["sim-001"])[0]
    determinant = scan.jacobian.get_fdata()
    assert determinant.min() > 0
    assert np.median(np.abs(determinant / written - 1)[scan.mask]) < 0.03
    assert np.corrcoef(np.log(determinant[scan.mask]), np.log(written[scan.mask]))[0, 1] > 0.99


def test_a_scan_pulled_back_through_its_displacement_is_the_template(scan):
    template, t1 = population.brain(2).template.get_fdata(), scan.t1.get_fdata()
    reached = apply_affine(scan.grid.affine, np.argwhere(scan.mask)) + scan.displacement[scan.mask]
    pulled = ndimage.map_coordinates(t1, apply_affine(np.linalg.inv(scan.t1.affine), reached).T, order=3)
    # Noise, and the blur of interpolating twice, are all that should be left.
    assert np.var(pulled - template[scan.mask]) < np.var(t1[scan.mask] - template[scan.mask]) / 4


def test_the_inverse_flow_brings_each_voxel_home(scan):
    density = scan.jacobian.get_fdata(dtype="f4")[20:60, 30:70, 20:60]
    there = moser_flow(density)
    back = [ndimage.map_coordinates(part, there, order=1) for part in moser_flow(density, inverse=True)]
    assert np.abs(back - np.indices(density.shape))[:, 5:-5, 5:-5, 5:-5].max() < 0.2


def test_the_flow_of_a_one_dimensional_density_is_its_integral():
    phase = 2 * np.pi * np.arange(64) / 64
    density = np.broadcast_to(1 + 0.5 * np.cos(phase)[:, None, None], (64, 4, 4))
    integral = (phase + 0.5 * np.sin(phase)) * 64 / (2 * np.pi)
    np.testing.assert_allclose(moser_flow(density)[0, :-1, 0, 0], integral[:-1], atol=0.1)


def test_a_seed_gives_the_same_bytes_whatever_the_jobs_and_another_seed_does_not(tmp_path):
    one = contents(small(tmp_path / "a", jobs=1))
    assert one == contents(small(tmp_path / "b", jobs=3))
    other = contents(small(tmp_path / "c", seed=1))
    assert not {data for path, data in one.items() if "jacobian" in path.name} & set(other.values())


def test_an_interrupted_simulation_is_no_cohort_until_it_is_run_again(tmp_path, monkeypatch):
    real = storage.atomic

    def full_disk(path):
        if path.name.startswith("sim-009"):
            raise OSError("No space left on device")
        return real(path)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr("tbm_helpers.data.grid.atomic", full_disk)
        small(tmp_path / "a", jobs=1)
    assert not (tmp_path / "a/participants.tsv").exists()
    assert contents(small(tmp_path / "a")) == contents(small(tmp_path / "b"))


@pytest.mark.parametrize("name", ["notes.txt", "cohort.json", "participants.tsv"])
def test_a_folder_with_other_files_is_refused_and_left_alone(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="new or empty folder"):
        small(tmp_path)
    assert list(contents(tmp_path).values()) == [b"mine"]


def test_another_simulation_is_not_overwritten(tmp_path):
    before = contents(small(tmp_path))
    with pytest.raises(InputError, match="not from this simulation"):
        small(tmp_path, seed=1)
    assert contents(tmp_path) == before


def test_a_half_written_folder_is_not_finished_with_another_anatomy(tmp_path, monkeypatch):
    small(tmp_path)
    for name in ("participants.tsv", "sim-009_jacobian.nii.gz"):
        (tmp_path / name).unlink()
    before = contents(tmp_path)
    monkeypatch.setitem(anatomy.ZONES, "cortex", anatomy.Zone(0, (0.1, 0.1, 0.1)))
    with pytest.raises(InputError, match="another version"):
        small(tmp_path)
    assert contents(tmp_path) == before


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InputError, match="cannot be written as a folder"):
        small(tmp_path / "out")


@pytest.mark.parametrize(
    "wrong",
    [
        {"subjects": 14},
        {"subjects": 10**9},
        {"subjects": {"Healthy": 9}},
        {"subjects": {"CN": 0}},
        {"voxel_mm": 0.01},
        {"voxel_mm": float("nan")},
        {"effect": -1},
        {"seed": -1},
    ],
)
def test_silly_requests_are_refused_before_anything_is_written(tmp_path, wrong):
    with pytest.raises(InputError, match="Cannot simulate"):
        small(tmp_path, **wrong)
    assert not list(tmp_path.iterdir())


def test_groups_follow_the_paper_and_never_fall_under_five():
    assert group_sizes(170) == {"CN": 54, "MCI": 88, "AD": 28}
    for total in range(15, 60):
        assert sum(group_sizes(total).values()) == total
        assert min(group_sizes(total).values()) >= 5
