from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.orientations import axcodes2ornt, ornt_transform
from notebook_cells import run_cells
from PIL import Image
from sklearn.metrics import pairwise_distances_argmin

from tbm_helpers.data.grid import Grid
from tbm_helpers.data.loading import load_cohort
from tbm_helpers.errors import InputError
from tbm_helpers.learning.export import export_slices
from tbm_helpers.learning.slices import make_slices, plan_slices, png_route
from tbm_helpers.reading import Reading
from tbm_helpers.views.plots.slices import plot_slices


def marked_cohort(folder, codes="RAS", planes=30):
    """Ten people whose maps are near 1, but for a column with J = 2 in the left front of the head."""
    affine = nib.affines.from_matvec(np.diag([4.0, 4.0, 3.0]), [-38, -46, -60])
    for n in range(10):
        values = np.exp(np.random.default_rng(n).normal(0, 0.02, (20, 24, planes))).astype(np.float32)
        values[2:7, 16:21] = 2
        stored = nib.Nifti1Image(values, affine).as_reoriented(ornt_transform(axcodes2ornt("RAS"), axcodes2ornt(codes)))
        stored.to_filename(folder / f"p{n}_jacobian.nii")
    people = pd.DataFrame({"participant_id": [f"p{n}" for n in range(10)], "diagnosis": ["CN", "AD"] * 5})
    people.to_csv(folder / "participants.tsv", sep="\t", index=False)
    return load_cohort(folder, reading=Reading(scale="plain"))


@pytest.mark.parametrize("codes", ["RAS", "LAS", "LPI", "PSL"])
def test_a_mark_in_the_left_hemisphere_is_drawn_on_the_side_labelled_l(tmp_path, codes):
    axes = plot_slices(make_slices(marked_cohort(tmp_path, codes)), "test").axes[0]
    drawn = axes.images[0].get_array()
    rows, columns = np.nonzero(drawn > 0.5)
    assert (axes.get_title("left"), axes.get_title("right")) == ("L", "R")
    assert columns.max() < drawn.shape[1] / 2
    assert rows.max() < drawn.shape[0] / 2
    assert drawn.max() == pytest.approx(np.log(2), abs=1e-5)


def test_axial_slices_lie_6_mm_apart_from_minus_48(tmp_path):
    slices = make_slices(marked_cohort(tmp_path))
    assert slices.table.position_mm[:12].tolist() == list(range(-48, 19, 6))


def test_a_slab_that_misses_those_planes_is_spread_over_and_says_so(tmp_path):
    recipe = plan_slices(marked_cohort(tmp_path, planes=24))
    assert [index for _, index in recipe.cuts] == list(range(1, 24, 2))
    assert "do not cover" in recipe.note
    assert not recipe.temporal


def test_a_spacing_that_is_asked_for_is_kept_on_a_slab_or_refused(tmp_path):
    slab = marked_cohort(tmp_path, planes=15)
    assert set(np.diff(make_slices(slab, spacing_mm=3, axial_slices=13).table.position_mm[:13])) == {3}
    for impossible in ({"spacing_mm": 6}, {"first_mm": 0}):
        with pytest.raises(InputError, match="don't fit"):
            plan_slices(slab, **impossible)
    with pytest.raises(InputError, match="slice_step doesn't apply"):
        plan_slices(slab, slice_step=2)


def test_adnis_grid_gets_the_papers_indices(tmp_path):
    class Adni:
        grid, kind, mask = Grid((220, 220, 220), np.eye(4), "adni"), "jacobian", np.ones((220, 220, 220), bool)
        stored_cut = staticmethod(lambda axis, index: (axis, index))

    assert plan_slices(Adni).cuts == tuple((2, index) for index in (48, 54, 60, 66, 72, 78, 84, 90, 96, 102, 108, 114))
    assert len(plan_slices(Adni, slice_step=5).cuts) == 14
    with pytest.raises(InputError, match="spacing_mm doesn't apply"):
        plan_slices(Adni, spacing_mm=2)
    assert plan_slices(Adni, "medial").cuts == ((0, 110), (1, 110), (2, 110))


def test_the_png_route_loses_the_size_of_a_change():
    plane = np.random.default_rng(0).uniform(0.5, 2, (30, 30))
    assert np.array_equal(png_route(plane), png_route(0.7 * plane))
    assert (png_route(plane).flat[plane.argmin()], png_route(plane).flat[plane.argmax()]) == (0, 255)


def test_exported_pngs_keep_the_measurement_and_a_split_by_subject(tmp_path):
    cohort = marked_cohort(tmp_path)
    out = tmp_path / "png"
    export_slices(cohort, plan_slices(cohort), out)
    index = pd.read_csv(out / "index.csv")
    assert sorted(index.file) == sorted(path.relative_to(out).as_posix() for path in out.glob("*/*.png"))
    assert len(index) == 120
    assert (index.groupby("participant_id").partition.nunique() == 1).all()
    assert Image.open(out / index.file[0]).getpixel((4, 5)) in (191, 192)  # J = 2 is half way from 128 to 255
    with pytest.raises(InputError, match="not an empty folder"):
        export_slices(cohort, replace(plan_slices(cohort), pixels="png"), out)


def test_near_slices_give_their_owner_away_and_medial_ones_do_not(simulated):
    gauge = run_cells("08", "neighbour", pairwise_distances_argmin=pairwise_distances_argmin)["gauge"]
    assert gauge(make_slices(simulated, spacing_mm=4))["matched_own_person"] > 0.8
    assert gauge(make_slices(simulated, "medial"))["matched_own_person"] < 0.2


def test_coronal_slices_cut_the_hippocampus_from_its_tail_to_its_head(simulated):
    slices = make_slices(simulated, "coronal")
    hippocampus = simulated.atlas.mask("hippocampus").sum(axis=(0, 2))
    indices = [index for _, index in slices.recipe.cuts]
    assert set(slices.table.axis) == {"coronal"} and slices.recipe.temporal
    assert hippocampus[indices].all() and hippocampus[indices].sum() > 0.9 * hippocampus.sum()


def test_slices_that_only_graze_the_hippocampus_are_not_called_temporal(simulated):
    grazing = plan_slices(simulated, "axial", first_mm=-6, spacing_mm=4)
    assert simulated.atlas.mask("hippocampus")[:, :, grazing.cuts[0][1]].any()
    assert plan_slices(simulated).temporal and not grazing.temporal


@pytest.mark.parametrize(("view", "centre"), [("axial", -15), ("coronal", -22.5)])
def test_a_closer_stack_keeps_its_centre_on_the_hippocampus(simulated, view, centre):
    slices = make_slices(simulated, view, spacing_mm=2)
    assert slices.recipe.temporal and slices.table.position_mm.mean() == pytest.approx(centre, abs=2)


def test_planes_that_are_taken_out_leave_the_recipe_too(simulated):
    slices = make_slices(simulated, "axial")
    top = slices.take(slices.table.position_mm > 5)
    assert top.stacked().pixels.shape[:2] == (30, top.table["index"].nunique())
    assert not top.recipe.temporal and top.recipe.note == "The axial slices at +6, +10, +18 mm."
