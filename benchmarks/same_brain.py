"""How well the comparison of brains finds second visits, and how near different people come to its limit.

    python benchmarks/same_brain.py FOLDER_OF_MAPS... [--kind jacobian|tissue|T1w]

Each file counts as a different person. Then ten of them get a simulated second visit, changed in one way at a time.
For maps, it also lists the closest pairs by the measure that `tbm predict` uses for `in_training`.
"""

import argparse
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import ndimage

from tbm_helpers.data.files.headers import read_header
from tbm_helpers.data.files.survey import describe, survey_file
from tbm_helpers.data.files.volumes import read_stored, real_values
from tbm_helpers.data.likeness import LEAST_LIKENESS, LEAST_UNREGISTERED, alike, fine_detail
from tbm_helpers.data.loading import load_cohort
from tbm_helpers.learning.linear.recommended import _sketch
from tbm_helpers.morphometry.features import gather_voxels
from tbm_helpers.reading import Reading

rng = np.random.default_rng(0)


def field(shape: tuple[int, ...], sigma: np.ndarray, sd: float) -> np.ndarray:
    noise = ndimage.gaussian_filter(rng.normal(size=shape), sigma)
    return np.exp(sd * noise / noise.std())


CHANGES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "10% noise in each voxel": lambda values, mm: values * field(values.shape, 0 * mm, 0.1),
    "20% noise in each voxel": lambda values, mm: values * field(values.shape, 0 * mm, 0.2),
    "a smooth change of 20%": lambda values, mm: values * field(values.shape, 8 / mm, 0.2),
    "smoothed by 6 mm": lambda values, mm: ndimage.gaussian_filter(values, 6 / 2.355 / mm),
    "moved 1 mm on each axis": lambda values, mm: ndimage.shift(values, 1 / mm, order=1, mode="nearest"),
    "moved 2 mm on each axis": lambda values, mm: ndimage.shift(values, 2 / mm, order=1, mode="nearest"),
}


def second_visit(path: Path, change: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> str:
    header = read_header(path)
    values = real_values(read_stored(header), header)
    changed = np.where(values == values[0, 0, 0], values, change(values, np.linalg.norm(header.affine[:3, :3], axis=0)))
    return describe(replace(header, slope=1, intercept=0), np.asfortranarray(changed)).sketch


def closest_for_predict(paths: list[Path], kind: str) -> dict[tuple[str, str], float]:
    table = pd.DataFrame({"path": list(map(str, paths)), "participant_id": [f"p{n:05}" for n in range(len(paths))]})
    table["diagnosis"] = np.resize(["CN", "AD"], len(paths))
    cohort = load_cohort(table, reading=Reading(twins="all", scale="tissue" if kind == "tissue" else "auto"))
    voxels, names = gather_voxels(cohort), [Path(path).name for path in cohort.scans.path]
    departures = voxels.values - voxels.values.mean(axis=0)
    sketches = _sketch(np.stack([fine_detail(row, voxels.mask, voxels.grid.voxel_mm) for row in departures]))
    likeness = np.tril(sketches @ sketches.T, -1)
    closest = zip(*np.unravel_index(np.argsort(-likeness, axis=None)[:3], likeness.shape), strict=True)
    return {(names[a], names[b]): round(float(likeness[a, b]), 2) for a, b in closest}


parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
parser.add_argument("folders", nargs="+", type=Path)
parser.add_argument("--kind", choices=["jacobian", "tissue", "T1w"], default="jacobian")
given = parser.parse_args()
least = LEAST_UNREGISTERED if given.kind == "T1w" else LEAST_LIKENESS
for folder in given.folders:
    paths = sorted(folder.glob(f"*_{given.kind}.nii*"))
    sketches = [survey_file(path).sketch for path in paths]
    pairs, limit, highest = alike(sketches, list(map(str, paths)), least)
    found = {(paths[a].name, paths[b].name): round(likeness, 2) for (a, b), likeness in pairs.items() if a > b}
    print(f"{folder}: {len(paths)} files, limit {limit:.2f}, closest pair {highest:.2f}, above the limit: {found}")
    if given.kind != "T1w":
        print(f"  the closest pairs for `tbm predict`: {closest_for_predict(paths, given.kind)}")
    for name, change in CHANGES.items():
        both = sketches + [second_visit(path, change) for path in paths[:10]]
        pairs = alike(both, list(map(str, range(len(both)))), least)[0]
        caught = [pairs[len(paths) + n, n] for n in range(10) if (len(paths) + n, n) in pairs]
        print(f"  {name}: {len(caught)} of 10 caught, mean likeness {np.mean(caught or np.nan):.2f}")
