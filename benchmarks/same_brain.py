"""How well the comparison of brains finds second visits, and how near different people come to its limit.

    python benchmarks/same_brain.py FOLDER_OF_MAPS...

Each file counts as a different person. Then ten of them get a simulated second visit, changed in one way at a time.
"""

import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy import ndimage

from tbm_helpers.data.files.headers import read_header
from tbm_helpers.data.files.survey import describe, survey_file
from tbm_helpers.data.files.volumes import read_stored, real_values
from tbm_helpers.data.likeness import LEAST_LIKENESS, alike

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


for folder in sys.argv[1:]:
    paths = sorted(Path(folder).glob("*.nii*"))
    sketches = [survey_file(path).sketch for path in paths]
    pairs, limit, highest = alike(sketches, list(map(str, paths)), LEAST_LIKENESS)
    found = {(paths[a].name, paths[b].name): round(likeness, 2) for (a, b), likeness in pairs.items() if a > b}
    print(f"{folder}: {len(paths)} files, limit {limit:.2f}, closest pair {highest:.2f}, above the limit: {found}")
    for name, change in CHANGES.items():
        both = sketches + [second_visit(path, change) for path in paths[:10]]
        pairs = alike(both, list(map(str, range(len(both)))), LEAST_LIKENESS)[0]
        caught = [pairs[len(paths) + n, n] for n in range(10) if (len(paths) + n, n) in pairs]
        print(f"  {name}: {len(caught)} of 10 caught, mean likeness {np.mean(caught or np.nan):.2f}")
