"""Where a network looks: Grad-CAM and occlusion, per slice and then back in the volume."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from scipy import stats

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.learning.evaluation.held_out import class_numbers, classes_of
from tbm_helpers.learning.slices import Recipe, SliceSet
from tbm_helpers.learning.training.backend import keras
from tbm_helpers.learning.training.classifier import PREDICTION_BATCH, as_input, predict
from tbm_helpers.morphometry.features import Summariser

PATCHES = 8  # across a slice
FEWEST_CELLS = 7  # across the layer that Grad-CAM reads; AlexNet's last one has three on a small input

Method = Callable[[Any, np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def _evidence(answers: Any, wanted: Any) -> Any:
    """The logit of each row's wanted class, less the mean logit. Unlike a probability, it doesn't saturate."""
    logs = keras.ops.log(answers + 1e-30)
    return keras.ops.sum((wanted - 1 / wanted.shape[1]) * logs, axis=1)


def _enlarged(cells: np.ndarray, size: int) -> np.ndarray:
    images = (Image.fromarray(grid) for grid in cells.astype(np.float32))
    return np.stack([np.asarray(image.resize((size, size), Image.Resampling.BILINEAR)) for image in images])


def grad_cam(network: Any, pixels: np.ndarray, labels: np.ndarray, usual: np.ndarray | None = None) -> np.ndarray:
    """Selvaraju et al.'s map for each picture's own class, from the last convolution that is fine enough."""
    convolutions = [layer for layer in network.layers if isinstance(layer, keras.layers.Conv2D)]
    layer = [convolutions[0], *(each for each in convolutions if each.output.shape[1] >= FEWEST_CELLS)][-1]
    body, head = keras.Model(network.inputs[0], layer.output), keras.Model(layer.output, network.outputs[0])
    wanted, cells = np.eye(network.output_shape[-1], dtype=np.float32)[labels], []
    gradient = keras.ops.grad(lambda activations, rows: _evidence(head(activations), wanted[rows]))
    for start in range(0, len(pixels), PREDICTION_BATCH):
        rows = slice(start, start + PREDICTION_BATCH)
        activations = body(as_input(pixels[rows], network.input_shape[-1]))
        weights = keras.ops.mean(gradient(activations, rows), axis=(1, 2), keepdims=True)
        cells.append(keras.ops.convert_to_numpy(keras.ops.sum(weights * activations, axis=-1)).clip(0))
    return _enlarged(np.concatenate(cells), pixels.shape[1])


def occlusion(network: Any, pixels: np.ndarray, labels: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """How far the evidence for each picture's own class moves when a patch is swapped for the `usual` picture's."""
    wanted = np.eye(network.output_shape[-1], dtype=np.float32)[labels]
    whole, cells = np.asarray(_evidence(predict(network, pixels), wanted)), np.zeros((len(pixels), PATCHES, PATCHES))
    edges = np.linspace(0, pixels.shape[1], PATCHES + 1).round().astype(int)
    for row, column in np.ndindex(PATCHES, PATCHES):
        patch = np.s_[:, edges[row] : edges[row + 1], edges[column] : edges[column + 1]]
        changed = (pixels[patch] != usual[patch]).any(axis=(1, 2))  # not the background
        if changed.any():
            hidden = pixels.copy()
            hidden[patch] = usual[patch]
            cells[changed, row, column] = whole[changed] - _evidence(predict(network, hidden[changed]), wanted[changed])
    return _enlarged(np.abs(cells), pixels.shape[1])


METHODS: dict[str, Method] = {"grad_cam": grad_cam, "occlusion": occlusion}


def some_of_each_group(slices: SliceSet, rows: np.ndarray, people: int) -> SliceSet:
    """The first scan of at most so many people from each group among `rows`."""
    scans = slices.table.iloc[rows].drop_duplicates("participant_id").groupby("diagnosis").head(people).scan
    return slices.take(np.flatnonzero(slices.table.scan.isin(scans)))


def group_maps(
    method: Method, network: Any, tested: SliceSet, usual: np.ndarray, cohort: Cohort
) -> dict[str, np.ndarray]:
    """Each group's mean map on the cohort's grid, in units of its mean over the part of the brain that is sliced.

    `usual` is the mean stack of slices in training.
    """
    classes, depth = classes_of(tested.table), len(tested.recipe.cuts)
    labels = class_numbers(tested.table, classes)
    maps = method(network, tested.pixels, labels, np.tile(usual, (len(labels) // depth, 1, 1)))
    covered, volumes = sliced_brain(tested.recipe, cohort), {}
    for n, group in enumerate(classes):
        mean = maps[labels == n].reshape(-1, depth, *maps.shape[1:]).mean(axis=0)
        volume = in_volume(mean, tested.recipe, cohort.grid.shape) * covered
        volumes[group] = volume / (volume[covered].mean() or 1)
    return volumes


def in_volume(pictures: np.ndarray, recipe: Recipe, shape: tuple[int, ...]) -> np.ndarray:
    """A picture per cut as a volume. Planes between parallel cuts take the nearest one's values."""
    totals, counts = np.zeros(shape, np.float32), np.zeros(shape, np.uint8)
    for picture, (axis, index) in zip(pictures, recipe.cuts, strict=True):
        parallel = np.array([other for across, other in recipe.cuts if across == axis])
        between = np.arange(parallel.min(), parallel.max() + 1)
        planes = between[parallel[np.abs(between[:, None] - parallel).argmin(axis=1)] == index]
        np.moveaxis(totals, axis, 0)[planes] += recipe.plane(picture, axis, shape)
        np.moveaxis(counts, axis, 0)[planes] += 1
    return totals / np.maximum(counts, 1)


def sliced_brain(recipe: Recipe, cohort: Cohort) -> np.ndarray:
    return cohort.mask & (in_volume(np.ones((len(recipe.cuts), 2, 2)), recipe, cohort.grid.shape) > 0)


def rank_regions(volumes: dict[str, np.ndarray], cohort: Cohort, covered: np.ndarray) -> pd.DataFrame:
    """Each map's mean in each region of the sliced brain, ranked by the first map."""
    summariser = Summariser(cohort.grid, covered, cohort.atlas)
    table = pd.DataFrame({name: summariser.regions(volume, logs=False) for name, volume in volumes.items()})
    table.insert(0, "region", summariser.region_names)
    return table.sort_values(next(iter(volumes)), ascending=False, ignore_index=True)


def agreement(one: np.ndarray, other: np.ndarray, covered: np.ndarray) -> float:
    """The correlation of two maps over the sliced brain; undefined if either is flat."""
    first, second = one[covered], other[covered]
    return float(stats.pearsonr(first, second).statistic) if np.ptp(first) and np.ptp(second) else np.nan
