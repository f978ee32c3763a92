from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.affines import from_matvec
from nilearn.maskers import NiftiMasker
from nilearn.mass_univariate import permuted_ols
from notebook_cells import recovery_of
from scipy import ndimage, stats

from tbm_helpers.data.atlas import cerebra, resample
from tbm_helpers.data.grid import Grid
from tbm_helpers.data.loading import load_cohort
from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.features import Voxels, gather_voxels
from tbm_helpers.morphometry.simulation import population
from tbm_helpers.morphometry.simulation.cohorts import simulate_cohort
from tbm_helpers.morphometry.statistics import inference
from tbm_helpers.morphometry.statistics.clusters import cluster_table, save_maps
from tbm_helpers.morphometry.statistics.design import make_design
from tbm_helpers.morphometry.statistics.inference import Difference, compare_regions, compare_voxels
from tbm_helpers.views.plots.anatomy import brain_rows
from tbm_helpers.views.plots.performance import plot_intervals


def table(diagnoses, **columns):
    ids = [f"p{n}" for n in range(len(diagnoses))]
    return pd.DataFrame({"participant_id": ids, "diagnosis": diagnoses, "age": np.nan, "sex": None} | columns)


def strip(values, jacobians=True):
    shape = (values.shape[1], 1, 1)
    regions = pd.DataFrame(np.exp(values) if jacobians else values)
    return Voxels(values, Grid(shape, np.eye(4)), np.ones(shape, bool), regions, False, jacobians)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    cohort = load_cohort(simulate_cohort(tmp_path_factory.mktemp("planted"), {"CN": 90, "AD": 90}, voxel_mm=6))
    voxels, design = gather_voxels(cohort), make_design(cohort.people)
    return cohort, voxels, design, compare_voxels(voxels, design, "AD", "CN", 99, inference="voxel")


def test_two_groups_without_covariates_give_students_t_test(rng):
    values = rng.normal(size=(24, 30)) + np.repeat([0, 0.5], [14, 10])[:, None]
    found = compare_voxels(strip(values), make_design(table(["CN"] * 14 + ["AD"] * 10)), "AD", "CN", 20)
    student = stats.ttest_ind(values[14:], values[:14])
    np.testing.assert_allclose(found.t, student.statistic)
    np.testing.assert_allclose([found.low, found.high], 100 * np.expm1(student.confidence_interval()))


def test_a_known_ratio_is_recovered_from_under_age_sex_and_a_third_group(rng):
    people = table(["CN", "MCI", "AD"] * 10, sex=rng.choice(["F", "M"], 30))
    people["age"] = rng.normal(70, 3, 30) + 6 * (people.diagnosis == "AD")
    ratio = people.diagnosis.map({"CN": 1, "MCI": 0.9, "AD": 0.72})
    logs = np.log(ratio) - 0.02 * people.age + 0.1 * (people.sex == "M")
    voxels = strip(logs.to_numpy()[:, None] + rng.normal(0, 1e-4, (30, 3)))
    found = compare_regions(voxels, make_design(people), 20).groupby("comparison").percent.mean().to_dict()
    assert found == pytest.approx({"AD against CN": -28, "MCI against CN": -10, "AD against MCI": -20}, abs=0.05)


def test_grey_matter_differences_are_a_share_of_the_reference_groups_mean(rng):
    values = np.repeat([0.5, 0.4], 8)[:, None] + rng.normal(0, 1e-4, (16, 2))
    found = compare_voxels(strip(values, False), make_design(table(["CN"] * 8 + ["AD"] * 8)), "AD", "CN", 20)
    np.testing.assert_allclose(found.percent, -20, atol=0.1)


def test_repeat_scans_add_no_evidence(rng):
    people, values = table(["CN", "AD"] * 6), rng.normal(size=(12, 5))
    twice = people.loc[people.index.repeat(2)].reset_index(drop=True)
    once = compare_voxels(strip(values), make_design(people), "AD", "CN", 20)
    np.testing.assert_allclose(compare_voxels(strip(values.repeat(2, 0)), make_design(twice), "AD", "CN", 20).t, once.t)


@pytest.mark.parametrize("permutations", [10, 19, 40, 99])
def test_the_threshold_separates_the_significant_voxels(rng, permutations):
    values = rng.normal(size=(40, 400)) + np.outer([0, 1] * 20, np.linspace(0, 3, 400))
    found = compare_voxels(
        strip(values), make_design(table(["CN", "AD"] * 20)), "AD", "CN", permutations, inference="voxel"
    )
    np.testing.assert_array_equal(found.significant, np.abs(found.t) > found.threshold)
    assert found.significant.any() == (permutations >= 19)


def test_the_threshold_is_the_one_that_nilearns_own_permutations_give(rng, monkeypatch):
    monkeypatch.setattr(inference, "BATCH", 70_000)
    people = table(["CN", "MCI", "AD"] * 15, sex=rng.choice(["F", "M"], 45))
    people["age"] = rng.normal(70, 3, 45) + 4 * (people.diagnosis == "AD")
    values = rng.normal(size=(45, 100)) + 0.3 * people.age.to_numpy()[:, None]
    found = compare_voxels(strip(values), make_design(people), "AD", "CN", 4000, inference="voxel")
    columns = np.column_stack([people.diagnosis == "AD", people.diagnosis == "MCI", people.age, people.sex == "M"])
    theirs = permuted_ols(columns[:, :1], values, columns[:, 1:], n_perm=4000, random_state=0)
    np.testing.assert_allclose(found.t, theirs["t"][0], atol=1e-8)
    assert found.threshold == pytest.approx(np.quantile(theirs["h0_max_t"], 0.95), abs=0.1)


@pytest.mark.filterwarnings("ignore:Data array used to create")
@pytest.mark.parametrize(("inference", "theirs"), [("tfce", "logp_max_tfce"), ("cluster", "logp_max_mass")])
def test_tfce_and_cluster_mass_find_the_voxels_that_nilearns_do(rng, inference, theirs):
    shape, people = (10, 10, 6), table(["CN", "AD"] * 20, age=rng.normal(70, 5, 40))
    volumes = ndimage.gaussian_filter(rng.normal(size=(40, *shape)), (0, 0.8, 0.8, 0.8))
    volumes[1::2, 1:4, 1:5, 1:4] += 0.4
    volumes[1::2, 6:9, 5:9, 2:5] -= 0.4
    voxels = replace(strip(volumes.reshape(40, -1)), grid=Grid(shape, np.eye(4)), mask=np.ones(shape, bool))
    found = compare_voxels(voxels, make_design(people), "AD", "CN", 199, inference=inference).significant
    options = {"tfce": True} if inference == "tfce" else {"threshold": 0.001}
    masker, tested = NiftiMasker(voxels.image(np.ones(600))).fit(), (people.diagnosis == "AD").to_numpy(float)
    result = permuted_ols(
        tested, voxels.values, people[["age"]].to_numpy(), n_perm=199, masker=masker, random_state=0, **options
    )
    expected = result[theirs][0] >= -np.log10(0.05)
    assert expected.sum() > 60 and 2 * (found & expected).sum() / (found.sum() + expected.sum()) > 0.95


def test_a_number_is_tested_by_its_slope_among_those_who_have_it(rng):
    people = table(["CN", "AD"] * 15, mmse=rng.integers(15, 31, 30).astype(float))
    values = rng.normal(0, 0.05, (30, 4)) + 0.02 * people.mmse.to_numpy()[:, None]
    people.loc[:2, "mmse"] = np.nan
    design = make_design(people, predictor="MMSE")
    found, line = (
        compare_voxels(strip(values), design, *design.pairs[0], 20),
        stats.linregress(people.mmse[3:], values[3:, 0]),
    )
    assert (found.percent[0], found.t[0]) == pytest.approx((100 * np.expm1(line.slope), line.slope / line.stderr))
    assert len(design.people) == 27 and "An unknown mmse excluded 3 of 30 people." in design.notes


def test_a_site_that_follows_the_diagnosis_is_adjusted_for_by_default(rng):
    people = table(["CN"] * 40 + ["AD"] * 40, site=["A"] * 32 + ["B"] * 8 + ["A"] * 8 + ["B"] * 32)
    voxels = strip(rng.normal(size=(80, 50)) + 3 * (people.site == "B").to_numpy()[:, None])
    assert compare_voxels(voxels, make_design(people, "none"), "AD", "CN", 99).significant.all()
    assert not compare_voxels(voxels, make_design(people), "AD", "CN", 99).significant.any()
    (note,) = (note for note in make_design(people.assign(site=people.diagnosis)).notes if "site" in note)
    assert "can't be told apart from diagnosis" in note


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"covariates": "age,education"}, "no column 'education'. Did you mean 'educ'"),
        ({"covariates": "scanner"}, "scanner: it is the same for everyone"),
        ({"covariates": "age,educ,months"}, "months: it can't be told apart from age,"),
        ({"covariates": "sex"}, "sex: it is unknown"),
        ({"predictor": "scanner"}, "Cannot test scanner"),
        ({"predictor": "age", "covariates": "age"}, "age is what is tested"),
    ],
)
def test_a_missing_constant_or_collinear_column_is_named(rng, choice, message):
    age = rng.normal(70, 5, 20)
    people = table(["CN", "AD"] * 10, age=age, months=12 * age, educ=rng.integers(1, 6, 20), scanner="one")
    with pytest.raises(InputError, match=message):
        make_design(people, **choice)


def test_three_people_a_group_cannot_beat_one_in_ten(rng):
    values = rng.normal(size=(6, 1)) + np.repeat([0, 100], 3)[:, None]
    found = compare_voxels(strip(values), make_design(table(["CN"] * 3 + ["AD"] * 3)), "AD", "CN", 4000)
    assert found.p[0] == pytest.approx(2 / 20, abs=0.015)  # this split and its mirror, of 6 choose 3


def test_a_voxel_that_never_varies_is_no_finding(rng):
    values = np.column_stack([rng.normal(size=12), np.zeros(12), np.full(12, 0.3)])
    found = compare_voxels(strip(values), make_design(table(["CN", "AD"] * 6)), "AD", "CN", 20)
    assert list(found.p[1:]) == [1, 1]


def test_with_no_effect_the_corrected_p_of_a_map_is_uniform(rng):
    brain, diagnoses, smallest = population.brain(8), ["CN"] * 12 + ["AD"] * 6, []
    for seed in range(120):
        drawn = [population.draw_person(diagnosis, 0, rng) for diagnosis in diagnoses]
        values = np.array([brain.log_jacobian(person, rng)[brain.mask] for person in drawn])
        people = table(diagnoses, age=[person.age for person in drawn], sex=[person.sex for person in drawn])
        smallest.append(compare_voxels(strip(values), make_design(people), "AD", "CN", 39, seed).p.min())
    for level in (0.05, 0.5):
        assert stats.binomtest(int((np.array(smallest) <= level).sum()), 120, level).pvalue > 0.01


def test_the_corrected_map_finds_the_planted_regions_and_little_else(planted):
    cohort, voxels, _, found = planted
    rows = recovery_of(found, voxels, cohort).set_index("region")
    assert (rows.significant_voxels.drop("nothing planted") > 0).all()
    assert rows.significant_voxels["nothing planted"] <= 2
    assert (np.sign(rows.found_percent) == np.sign(rows.planted_percent)).drop("nothing planted").all()


def test_the_regional_test_finds_small_hippocampi_and_large_ventricles(planted):
    _, voxels, design, _ = planted
    regions = compare_regions(voxels, design, 99).query("p_corrected <= 0.05").set_index("region")
    assert regions.ci_high.hippocampus < 0 < regions.ci_low.lateral_ventricle


def test_real_ventricles_are_larger_in_ad(real_data):
    cohort = load_cohort(real_data / "oasis-tbm")
    voxels = gather_voxels(cohort)
    found = compare_voxels(voxels, make_design(cohort.people), "AD", "CN", 199)
    inside = resample(nib.load(real_data / "oasis-tbm-ventricles.nii.gz"), voxels.grid).get_fdata()[voxels.mask] >= 0.5
    assert (found.significant & inside).any()
    assert (found.percent[found.significant & inside] > 0).all()


def test_clusters_are_split_by_sign_placed_in_millimetres_and_named_by_side():
    grid = Grid((32, 3, 3), from_matvec(np.eye(3) * 2, [-32, -22, -18]), "mni")
    voxels = replace(strip(np.zeros((1, 288))), grid=grid, mask=np.ones(grid.shape, bool))
    t = np.zeros(grid.shape)
    t[1:3, 1, 1], t[3, 1, 1], t[30, 1, 1] = (-7, -9), 6, -8
    t = t.ravel()
    clusters = cluster_table(Difference("AD", "CN", t, t, t, t, np.where(t, 0.01, 1), 5), voxels, cerebra())
    assert clusters[["peak_t", "x_mm", "y_mm", "z_mm"]].to_numpy().tolist() == [
        [-9, -28, -20, -16],
        [-8, 28, -20, -16],
        [6, -26, -20, -16],
    ]
    assert list(clusters.volume_ml) == pytest.approx([0.016, 0.008, 0.008])
    assert list(clusters.regions[:2]) == ["left hippocampus (100%)", "right hippocampus (100%)"]


def test_saved_maps_lie_on_the_cohorts_grid_and_say_simulated(planted, tmp_path):
    cohort, voxels, _, found = planted
    save_maps(found, voxels, cohort, tmp_path)
    image = nib.load(tmp_path / "AD_vs_CN_percent_significant.nii.gz")
    assert b"simulated" in image.header["descrip"].item()
    np.testing.assert_allclose(image.affine, cohort.grid.affine)
    assert np.count_nonzero(image.get_fdata()) == found.significant.sum()
    assert image.get_fdata()[cohort.atlas.mask("hippocampus")].mean() < 0


def test_every_figure_of_a_simulated_cohort_says_so(planted):
    cohort, voxels, design, _ = planted
    effects = plot_intervals(
        compare_regions(voxels, design, 20).rename(columns={"percent": "value"}),
        "region",
        "comparison",
        cohort.origin,
        "",
    )
    assert all("simulated" in figure.get_supxlabel() for figure in (effects, brain_rows(cohort.origin, 2, "")[0]))


@pytest.mark.parametrize(
    ("columns", "used", "people", "note"),
    [
        ({}, (), 12, "not adjusted for age, because it is unknown"),
        ({"sex": "F"}, (), 12, "not adjusted for sex, because it is the same"),
        ({"sex": ["F", "M"] * 6}, (), 12, "told apart from diagnosis"),
        ({"age": [np.nan, *range(60, 71)]}, ("age",), 11, "An unknown age excluded 1 of 12"),
        ({"age": [value for n in range(6) for value in (60 + n, np.nan)]}, (), 12, "unknown for half of a group"),
    ],
)
def test_a_covariate_that_cannot_be_used_is_reported(columns, used, people, note):
    design = make_design(table(["CN", "AD"] * 6, **columns))
    assert (design.adjusted_for, len(design.people)) == (used, people)
    assert note in " ".join(design.notes)


def test_impossible_comparisons_are_refused():
    with pytest.raises(InputError, match="Cannot test diagnosis"):
        make_design(table(["CN"] * 9))
    with pytest.raises(InputError, match="no column 'height'"):
        make_design(table(["CN", "AD"] * 6), ["height"])
    with pytest.raises(InputError, match="Cannot compare MCI with CN"):
        make_design(table(["CN", "AD"] * 6)).matrix("MCI", "CN")
