from dataclasses import replace

import numpy as np
import pytest
from nibabel.affines import apply_affine
from notebook_cells import run_cells

from tbm_helpers import Summariser
from tbm_helpers.learning.evaluation import saliency
from tbm_helpers.learning.slices import make_slices, plan_slices
from tbm_helpers.learning.training.backend import keras


def looking_at(spot):
    """A network whose evidence for AD is the sum of the picture's squares under `spot`."""
    inputs = keras.Input((*spot.shape, 1))
    x = keras.layers.Conv2D(1, 1, kernel_initializer="ones")(inputs * spot[..., None])
    network = keras.Model(inputs, keras.layers.Dense(3, "softmax")(keras.layers.Flatten()(x * x)))
    network.layers[-1].set_weights([np.outer(spot.ravel(), [0, 0, 0.05]), np.zeros(3)])
    return network


@pytest.mark.parametrize("pixels", ["fixed", "png"])
@pytest.mark.parametrize("method", ["grad_cam", "occlusion"])
def test_a_network_that_looks_at_one_place_has_its_map_there(simulated, method, pixels):
    recipe, grid = replace(plan_slices(simulated), pixels=pixels), simulated.grid
    x, y = np.ix_(grid.positions_mm(0), grid.positions_mm(1))
    left_front = np.hypot(x + 30, y - 20) < 12
    network = looking_at(np.float32(replace(recipe, log_values=False).picture(left_front, 2) > 0.5))
    slices = make_slices(simulated, recipe)
    tested = slices.take(slices.table.groupby("diagnosis").head(12).index)
    explain, ones = run_cells("11", "evidence", method, keras=keras)[method], np.ones_like(tested.images())
    found = saliency.group_maps(explain(network, ones, tested.targets, 0 * ones), tested, simulated)
    top = found["AD"][:, :, recipe.cuts[-1][1]]
    centre = np.average(np.argwhere(top > 0), axis=0, weights=top[top > 0])
    assert apply_affine(grid.affine, [*centre, 0])[:2] == pytest.approx([-30, 20], abs=7)


def test_planes_between_slices_are_filled_and_no_others(simulated):
    recipe = plan_slices(simulated)
    volume = saliency.in_volume(np.arange(1, 13)[:, None, None] * np.ones((12, 4, 4)), recipe, simulated.grid.shape)
    column, indices = volume[20, 24], [index for _, index in recipe.cuts]
    assert column[indices] == pytest.approx(np.arange(1, 13))
    assert np.flatnonzero(column).tolist() == list(range(indices[0], indices[-1] + 1))


def test_the_planted_effect_ranks_the_planted_regions_first(simulated):
    truth = np.abs(simulated.reference("true_effect_AD").get_fdata())
    summariser = Summariser(simulated.grid, simulated.mask, simulated.atlas)
    first = np.array(summariser.region_names)[np.argsort(-summariser.regions(truth, logs=False))[:5]]
    assert {"hippocampus", "entorhinal", "lateral_ventricle"} <= set(first)
