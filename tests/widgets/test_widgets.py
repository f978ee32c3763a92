import base64
import html
import io
import re
import shutil
import weakref
from dataclasses import replace

import nbformat
import nibabel as nib
import numpy as np
import pandas as pd
import papermill
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.stats import binomtest

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.loading import load_cohort
from tbm_helpers.errors import InputError
from tbm_helpers.learning.slices import make_slices, paper_rows, plan_slices
from tbm_helpers.learning.splits import make_splits
from tbm_helpers.morphometry.simulation.cohorts import simulate_cohort
from tbm_helpers.settings import Settings
from tbm_helpers.views.widgets import browse, jacobian_playground, network_view, quiz
from tbm_helpers.views.widgets.deformation import Deformation
from tbm_helpers.views.widgets.playground import worked_determinant

SHAPE = (40, 48, 14)
AFFINE = np.array([[4.0, 0, 0, -80], [0, 4, 0, -100], [0, 0, 2, -4], [0, 0, 0, 1]])
# A block at the left front of a thin slab, where each group's Jacobian is known.
BLOCK, IN_BLOCK, PLANTED = np.s_[9:15, 28:34, 8:12], (12, 30, 10), {"CN": 1.10, "AD": 0.55}


@pytest.fixture(scope="module")
def slab_folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("slab"), np.random.default_rng(0)
    people = pd.DataFrame({"participant_id": [f"p{n:02}" for n in range(14)], "diagnosis": ["CN"] * 8 + ["AD"] * 6})
    for name, group in people.to_numpy():
        values = np.ones(SHAPE, np.float32)
        values[5:35, 5:43, 1:13] = np.exp(rng.normal(0, 0.05, (30, 38, 12)))
        values[BLOCK] = PLANTED[group]
        nib.save(nib.Nifti1Image(values, AFFINE), folder / f"{name}_jacobian.nii.gz")
    people.to_csv(folder / "participants.tsv", sep="\t", index=False)
    return folder


@pytest.fixture(scope="module")
def slab(slab_folder):
    """Two groups, anisotropic voxels, no atlas and no anatomy."""
    return load_cohort(slab_folder)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    return load_cohort(simulate_cohort(tmp_path_factory.mktemp("simulated"), {"CN": 6, "MCI": 6, "AD": 30}, 0, 4.0))


@pytest.fixture(scope="module")
def playground():
    return jacobian_playground()


def said(widget):
    assert 'role="alert"' not in widget.readout.value, widget.readout.value
    return html.unescape(re.sub("<[^>]+>", " ", widget.readout.value))


def move(browser, voxel):
    browser.position.value = str(nib.affines.apply_affine(browser.cohort.grid.affine, voxel))


def pixels(widget):
    return np.asarray(widget.draw()[0]).astype(int)


@pytest.mark.parametrize(
    ("view", "words"),
    [
        ("a person", "45% smaller than the template"),
        ("CN mean", "10% larger than the template"),
        ("AD against CN", "50% smaller than in CN"),
        ("groups side by side", "CN: 10% larger than the template · AD: 45% smaller than the template"),
    ],
)
def test_the_readout_gives_the_planted_change_and_its_place(slab, view, words):
    browser = browse(slab)
    browser.show.value = view
    move(browser, IN_BLOCK)
    assert words in said(browser)
    assert "(-32, 20, 16) mm · voxel (12, 30, 10)" in said(browser)


def test_a_shrunken_block_at_the_left_front_is_drawn_blue_there_under_the_crosshair(slab):
    browser = browse(slab, show="AD against CN")
    browser.marks.value = False
    move(browser, IN_BLOCK)
    left, top, right, bottom = browser.picture.boxes[2]
    red, green, blue = pixels(browser)[top:bottom, left:right].transpose(2, 0, 1)
    rows, columns = np.nonzero((blue > red + 60) & (green < 90))
    crosshair = (green > 200) & (red < 30)
    assert (columns.mean() / red.shape[1], rows.mean() / len(red)) == pytest.approx((12 / 40, 1 - 31 / 48), abs=0.01)
    assert columns.min() < crosshair.sum(axis=0).argmax() < columns.max()
    assert rows.min() < crosshair.sum(axis=1).argmax() < rows.max()


@pytest.mark.parametrize("typed", ["-32, 20, 16", "x = −32.9; y = +21; z = 16.4", "(– 32 20 16) mm"])
def test_a_position_is_typed_in_millimetres_as_papers_print_it(slab, typed):
    browser = browse(slab)
    browser.position.value = typed
    assert browser.voxel == IN_BLOCK
    assert browser.position.value == "-32, 20, 16"


@pytest.mark.parametrize(
    ("typed", "remedy"),
    [("", "three numbers"), ("1, 2", "three numbers"), ("0, 0, 24", "from (-80, -100, -4) to (76, 88, 22)")],
)
def test_a_position_that_is_none_or_lies_outside_is_refused_with_a_remedy(slab, typed, remedy):
    browser = browse(slab)
    before = browser.voxel
    browser.position.value = typed
    assert remedy in browser.readout.value
    assert browser.voxel == before


@pytest.mark.parametrize(("pane", "at"), [(0, (30.5 / 48, 10.5 / 14)), (1, (12.5 / 40, 10.5 / 14)), (2, (0.31, 0.64))])
def test_a_click_chooses_the_voxel_drawn_there_and_keeps_the_plane(slab, pane, at):
    browser = browse(slab)
    move(browser, (1, 2, 3))
    browser.follow({"pane": pane, "at": at})
    assert browser.voxel == tuple(axis + 1 if axis == pane else IN_BLOCK[axis] for axis in range(3))


def test_side_by_side_every_pane_is_the_chosen_plane_and_steps_stop_at_the_edge(slab):
    browser = browse(slab, show="groups side by side")
    move(browser, (0, 30, 10))
    browser.follow(*[{"pane": 0, "by": (-1, 1, 1)}] * 5)
    assert browser.voxel == (0, 35, 13)


def test_no_letter_covers_a_thin_slab_or_its_slice_marks(slab):
    browser = browse(slab)
    browser.opacity.value = 0
    for pane in browser.panes:
        left, top, right, bottom = pane.box
        assert pixels(browser)[top:bottom, left:right].min(axis=2).max() < 200  # only lettering is whiter
        assert pixels(browser)[top - 30 : top, pane.banner[0] : pane.banner[0] + 20].max() > 150


def test_a_tested_overlay_opens_on_its_largest_cluster_and_reads_out_what_was_not_significant(slab):
    percent, found = np.where(slab.mask, 1.0, 0), np.zeros(SHAPE, np.uint8)
    percent[BLOCK], percent[25, 10, 5], percent[30, 30, 5] = -20, 90, -38
    found[BLOCK] = found[25, 10, 5] = 1
    browser = browse(slab, slab.grid.image(percent), "AD", "% in volume", significant=slab.grid.image(found))
    assert "AD: -20% in volume, significant" in said(browser)
    left, top, right, bottom = browser.picture.boxes[2]
    rows, columns = np.nonzero((pixels(browser)[top:bottom, left:right] == (0xF0, 0xE4, 0x42)).all(axis=2))
    edges = np.r_[np.array([columns.min(), columns.max()]) / (right - left) * 40, 48 - rows.max() / (bottom - top) * 48]
    assert edges == pytest.approx((9, 15, 28), abs=0.25)
    move(browser, (30, 30, 5))
    assert "AD: -38% in volume, not significant" in said(browser)


def test_with_nothing_significant_the_browser_opens_at_the_hippocampus(simulated):
    nothing, values = np.zeros(simulated.grid.shape), np.random.default_rng(0).normal(size=simulated.grid.shape)
    browser = browse(simulated, simulated.grid.image(values), significant=simulated.grid.image(nothing))
    assert re.search("not significant.*Left hippocampus", said(browser))


def test_a_mask_of_significant_voxels_needs_its_overlay_and_its_grid(slab):
    with pytest.raises(InputError, match="overlay too"):
        browse(slab, significant=slab.grid.image(np.ones(SHAPE)))
    with pytest.raises(InputError, match="significant voxels is not on the cohort's grid"):
        browse(slab, slab.grid.image(np.ones(SHAPE)), significant=nib.Nifti1Image(np.ones((4, 4, 4)), AFFINE))


def test_planes_keep_their_proportions_in_millimetres(slab):
    left, top, right, bottom = browse(slab).picture.boxes[1]
    assert (right - left) / (bottom - top) == pytest.approx(160 / 28, rel=0.03)


def test_a_person_scanned_twice_counts_once_in_a_mean(slab):
    again = slab.scans.iloc[[-1]].assign(participant_id="p00", diagnosis="CN", scan="p00_later")
    browser = browse(replace(slab, scans=pd.concat([slab.scans, again], ignore_index=True)), show="CN mean")
    move(browser, IN_BLOCK)
    assert "CN mean (n = 8): 10% larger" in said(browser)
    assert len(set(dict(browser.person.options))) == 15


def test_opening_reads_one_map_and_browsing_everyone_keeps_two(slab, monkeypatch):
    assert slab.mask.any()
    held, read = [], Cohort.read

    def watched(cohort, row):
        image = read(cohort, row)
        held.append(weakref.ref(image.dataobj))
        return image

    monkeypatch.setattr(Cohort, "read", watched)
    browser = browse(slab)
    assert len(held) == 1
    for row in slab.scans.index:
        browser.person.value = row
    browser.show.value = "groups side by side"
    assert sum(volume() is not None for volume in held) <= 2 < len(held)


@pytest.mark.parametrize("region", ["left hippocampus", "right hippocampus", "left lateral ventricle"])
def test_a_jump_lands_in_the_region_on_its_own_side(simulated, region):
    browser = browse(simulated)
    move(browser, (0, 0, 0))
    assert "Outside the brain" in said(browser)
    browser.go_to.value = region
    side, name = region.split(" ", 1)
    assert simulated.atlas.mask(name.replace(" ", "_"), side=side)[browser.voxel]
    assert (simulated.grid.positions_mm(0)[browser.voxel[0]] < 0) == (side == "left")
    assert region.capitalize() in said(browser)


def test_without_an_atlas_no_region_is_offered_or_named(slab):
    browser = browse(slab)
    assert not any("hippocampus" in place for place in browser.go_to.options)
    browser.go_to.value = "lowest value"
    assert "45% smaller" in said(browser)
    assert "No atlas" in said(browser)


def test_the_papers_slices_are_marked_and_named(simulated):
    browser = browse(simulated)
    move(browser, (20, 20, np.abs(simulated.grid.positions_mm(2) + 48).argmin()))
    assert "slice 1 of 12" in said(browser)
    marked = pixels(browser)
    browser.marks.value = False
    assert (pixels(browser) != marked).any()


def test_no_opacity_and_hiding_everything_both_leave_the_bare_anatomy(slab):
    browser = browse(slab)
    coloured, planes = pixels(browser), np.s_[:-66]
    browser.opacity.value = 0
    bare = pixels(browser)
    browser.opacity.value, browser.hide.value = 1, 1
    browser.range.index = len(browser.range.options) - 1
    assert (pixels(browser)[planes] == bare[planes]).all()
    assert (coloured[planes] != bare[planes]).any()


@pytest.mark.parametrize("orientation", [[[0, 1], [1, 1], [2, 1]], [[2, -1], [0, 1], [1, -1]]])
def test_an_overlay_opens_on_its_peak_however_its_axes_are_stored(slab, orientation):
    values = np.full(SHAPE, np.nan, np.float32)
    values[IN_BLOCK], values[20, 20, 5] = -6.5, 3
    browser = browse(slab, slab.grid.image(values).as_reoriented(np.array(orientation)), "AD minus CN", "t")
    assert browser.voxel == IN_BLOCK
    assert "AD minus CN: -6.5 t" in said(browser)


@pytest.mark.parametrize("value", [0, np.nan, np.inf])
def test_an_overlay_with_nothing_to_scale_still_opens(slab, value):
    assert "overlay:" in said(browse(slab, slab.grid.image(np.full(SHAPE, value, np.float32))))


@pytest.mark.parametrize(
    ("overlay", "remedy"),
    [
        (nib.Nifti1Image(np.zeros((4, 4, 4)), AFFINE), "resample"),
        (nib.Nifti1Image(np.zeros(SHAPE), np.diag([4, 4, 2, 1])), "resample"),
        (nib.Nifti1Image(np.zeros((*SHAPE, 2)), AFFINE), "one volume"),
        (np.zeros(SHAPE), "grid.image"),
    ],
)
def test_an_overlay_off_the_grid_is_refused_with_a_remedy(slab, overlay, remedy):
    with pytest.raises(InputError, match=remedy):
        browse(slab, overlay)


def test_an_unknown_view_is_refused_with_the_choices(slab):
    with pytest.raises(InputError, match="AD against CN"):
        browse(slab, show="MCI mean")


def test_names_stay_text(slab):
    browser = browse(slab, slab.grid.image(np.ones(SHAPE)), "<img src=x>", "<b>")
    assert "<img" not in browser.readout.value
    assert "<img src=x>: 1 <b>" in said(browser)


def test_grey_matter_is_not_read_out_as_a_change_of_volume(slab):
    browser = browse(replace(slab, scale="grey_matter"), show="AD against CN")
    move(browser, IN_BLOCK)
    assert "-0.55 grey matter" in said(browser)


def test_an_error_in_a_callback_replaces_the_picture_until_the_next_good_one(slab_folder, tmp_path):
    browser = browse(load_cohort(shutil.copytree(slab_folder, tmp_path / "copy")))
    (tmp_path / "copy" / "p01_jacobian.nii.gz").unlink()
    browser.person.value = 1
    assert re.search('role="alert".*p01_jacobian', browser.readout.value)
    assert browser.picture.layout.visibility == "hidden"
    browser.person.value = 2
    assert "One person, CN" in said(browser)
    assert browser.picture.layout.visibility == "visible"


def test_a_view_that_was_interrupted_gets_its_own_range_when_it_is_drawn(slab, monkeypatch):
    browser = browse(slab)
    with monkeypatch.context() as patch:
        patch.setattr(Cohort, "read", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
        browser.show.value = "AD against CN"
    assert 'role="alert"' in browser.readout.value
    move(browser, IN_BLOCK)
    assert "50% smaller than in CN" in said(browser)
    assert browser.range.label == browse(slab, show="AD against CN").range.label


def test_rotation_shear_and_shift_move_the_brain_and_change_no_area(playground):
    playground.reset.click()
    for name, value in {"degrees": 30, "shear": 0.4, "shift_mm": 10}.items():
        playground.sliders[name].value = value
    distance, determinant = playground.maps()
    assert distance.mean() > 10
    assert determinant == pytest.approx(1)
    assert " 1.00: the same size" in said(playground)


def test_the_measured_determinant_is_the_product_of_the_stretches_and_the_spot(playground):
    playground.reset.click()
    for name, value in {"width": 0.8, "length": 1.1, "spot_area": 0.5, "degrees": 20}.items():
        playground.sliders[name].value = value
    determinant = playground.maps()[1]
    assert (determinant.min(), determinant[0, 0]) == pytest.approx((0.44, 0.88), abs=0.003)
    assert determinant.mean() == pytest.approx(0.88, abs=0.001)  # the spot's neighbours take up what it gave
    assert " 0.44: 56% smaller" in said(playground)


def test_halving_the_spot_shows_a_red_ring_and_colours_the_dbm_map(playground):
    playground.reset.click()
    playground.sliders["spot_area"].value = 0.5
    dbm, tbm = (pixels(playground)[top:bottom, left:right] for left, top, right, bottom in playground.picture.boxes[2:])
    for pane in (dbm, tbm):
        assert (pane[..., 0] > pane[..., 1:].max(axis=2) + 80).sum() > 500
    # The steepest point of r² (1 - exp(-r⁶) / 2), taken against r², has a slope of 1 + 1.5 exp(-4 / 3).
    assert playground.maps()[1].max() == pytest.approx(1 + 1.5 * np.exp(-4 / 3), abs=0.02)


def test_the_spot_goes_where_the_template_or_the_person_is_clicked(playground):
    playground.reset.click()
    playground.sliders["degrees"].value, playground.sliders["shift_mm"].value = 30, 20
    playground.follow({"pane": 0, "at": (0.5, 0.5)}, {"pane": 0, "by": (1, -2, 1)})
    assert (*playground.deformation.spot, playground.deformation.spot_mm) == (3, -6, Deformation().spot_mm + 1)
    playground.follow({"pane": 1, "at": (0.5, 0.5)})
    assert playground.deformation.forward(playground.deformation.spot) == pytest.approx((0, 0), abs=1e-9)


@pytest.mark.parametrize(
    ("matrix", "line"),
    [
        (np.diag([1.25, 0.8]), "1.25 × 0.8 − 0 × 0 = 1.00"),
        (np.eye(2) * 0.6**0.5, "0.775 × 0.775 − 0 × 0 ≈ 0.60"),
        (np.array([[0.6, -0.8], [0.8, 0.6]]), "0.6 × 0.6 − (-0.8) × 0.8 = 1.00"),
    ],
)
def test_the_worked_determinant_holds_on_a_calculator(matrix, line):
    assert worked_determinant(matrix) == line


@given(data=st.data())
def test_no_setting_of_the_sliders_folds_the_plane(playground, data):
    deformation = Deformation(**{name: data.draw(st.floats(s.min, s.max)) for name, s in playground.sliders.items()})
    points = playground.points[::4, ::4]
    assert np.abs(deformation.backward(deformation.forward(points)) - points).max() < 0.01


@pytest.mark.parametrize("paper_sizes", [False, True])
def test_the_network_view_shows_the_runs_own_pixels_and_partitions(simulated, paper_sizes):
    settings = Settings(seed=3, folds=2, image_size=80, paper_sizes=paper_sizes)
    view = network_view(simulated, settings)
    slices = make_slices(simulated, plan_slices(simulated, "axial", **settings.slicing))
    assert np.array_equal(view.pictures()[0], slices.pixels[slices.table.row == view.person.value])
    if paper_sizes:
        slices = slices.take(paper_rows(slices.table, "axial", 3))
    for shown, split in (
        (view.by_slice, make_splits(slices, "slice", **settings.splitting)[0]),
        (view.by_person[1], make_splits(slices, "subject", **settings.splitting)[1]),
    ):
        assert list(shown[slices.table.row.unique()].ravel()) == list(split.label(slices.table).partition)
    assert (view.by_slice == "not used").all(axis=1).sum() == (30 - 28 if paper_sizes else 0)
    assert "tested on someone it has seen" in said(view)
    assert re.search(r"100.0% of test slices .* and 0.0% when split by subject", said(view))


def test_scaling_a_map_moves_the_fixed_scale_to_its_edges_and_not_the_png_route(simulated):
    view = network_view(simulated)
    assert view.recipe.window[0][0] < 0  # the square overhangs the grid
    fixed, png = view.pictures()
    view.factor.value = 0.5
    change = view.pictures()[0] - fixed
    assert np.median(change) == pytest.approx(-0.5, abs=1e-5)  # half is -0.5 on a log-4 scale
    assert change[:, 0] == pytest.approx(-0.5, abs=1e-5)  # the top row crosses the overhang and the background
    assert view.pictures()[1] == pytest.approx(png, abs=2 / 255)


def test_a_cohort_too_small_to_split_still_shows_its_slices(slab):
    assert "Group AD is too small" in said(network_view(replace(slab, scans=slab.scans[:10])))


def test_a_round_is_ten_people_spread_evenly_over_unequal_groups(simulated):
    game = quiz(simulated)
    for _ in range(12):
        game.answers["AD"].click()
        game.answers["CN"].click()  # a second guess does not count
        game.next.click()
    assert game.deck.index.is_unique
    assert sorted(game.deck.value_counts()) == [3, 3, 4]
    right = int((game.deck == "AD").sum())
    assert f"Final score: {right} of 10" in said(game)
    assert f"this well {binomtest(right, 10, 1 / 3, alternative='greater').pvalue:.0%} of" in said(game)
    assert "5 or more of 10 right 21% of the time, and 7 or more under 5%" in said(game)


def test_starting_again_deals_other_people_and_favours_no_group(simulated):
    game, decks = quiz(simulated, seed=0), []
    for _ in range(15):
        decks.append(game.deck)
        game.answers["AD"].click()
        game.next.click()
        game.again.click()
        assert (game.turn, game.guesses, game.answers["AD"].disabled) == (0, [], False)
    assert len({tuple(deck.index) for deck in decks}) == 15
    assert {deck.mode()[0] for deck in decks} == {"CN", "MCI", "AD"}


def test_only_a_seed_repeats_the_quiz(simulated):
    assert quiz(simulated, seed=1).deck.equals(quiz(simulated, seed=1).deck)
    assert not quiz(simulated).deck.equals(quiz(simulated).deck)


def test_the_quiz_gives_the_answer_only_after_a_guess(slab):
    game = quiz(slab)
    game.next.click()
    assert game.turn == 0
    assert not re.search("CN|AD", said(game))
    planted = np.exp(game.layers.person(game.deck.index[0]).values[IN_BLOCK])
    truth = "AD" if planted < 1 else "CN"
    game.answers[truth].click()
    assert f"Right: {truth}" in said(game)
    assert "1 of 1 (100%). Guessing scores 50%" in said(game)


def test_every_view_works_on_real_maps(real_data):
    cohort = load_cohort(real_data / "oasis-tbm")
    browser = browse(cohort, show="AD against CN")
    browser.go_to.value = "highest value"
    ventricles = nib.as_closest_canonical(nib.load(real_data / "oasis-tbm-ventricles.nii.gz")).get_fdata()
    x, y, z = browser.voxel
    assert ventricles[x - 2 : x + 3, y - 2 : y + 3, max(z - 2, 0) : z + 3].any()
    assert "not known to span the hippocampus" in said(network_view(cohort))
    assert "guessing scores 33%" in said(quiz(cohort))


def test_papermill_saves_a_real_picture_of_every_widget(slab_folder, tmp_path):
    calls = ["browse(cohort)", "jacobian_playground()", "network_view(cohort)", "quiz(cohort)"]
    opening = "from tbm_helpers.data.loading import load_cohort\nfrom tbm_helpers.views.widgets import *\n"
    cells = [
        nbformat.v4.new_code_cell(code) for code in (f"{opening}cohort = load_cohort({str(slab_folder)!r})", *calls)
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "in.ipynb")
    papermill.execute_notebook(
        tmp_path / "in.ipynb", tmp_path / "out.ipynb", kernel_name="python3", language="python", execution_timeout=120
    )
    for cell in nbformat.read(tmp_path / "out.ipynb", 4).cells[1:]:
        _, output = cell.outputs
        picture = Image.open(io.BytesIO(base64.b64decode(output.data["image/png"])))
        assert (np.asarray(picture.convert("L")) > 60).mean() > 0.1
        assert not re.search(r"p\d\d", output.data["text/plain"])
