"""Twelve axial planes from 220^3 maps: `Cohort.planes` against a loop over nibabel's `get_fdata`.

python benchmarks/reading_speed.py

The maps are simulated float32 noise in an ellipsoid, which compresses as badly as real maps do. Times are CPU times.
"""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import nibabel as nib
import numpy as np
from mock_adni import ellipsoid

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.loading import load_cohort

PEOPLE = 10
INDICES = list(range(48, 115, 6))


def write_cohort(folder: Path, suffix: str) -> None:
    rng, brain = np.random.default_rng(0), ellipsoid(220)
    for person in range(PEOPLE):
        values = np.exp(0.2 * rng.standard_normal(brain.shape, np.float32).T * brain)
        path = folder / ("CN", "AD")[person % 2] / f"p{person}{suffix}"
        path.parent.mkdir(exist_ok=True)
        nib.Nifti1Image(values, np.eye(4)).to_filename(path)


def ours(cohort: Cohort) -> np.ndarray:
    return np.array([cohort.planes(row, [(2, index) for index in INDICES]) for row in range(PEOPLE)])


def with_nibabel(cohort: Cohort) -> np.ndarray:
    planes = [np.log(nib.load(path).get_fdata()[:, :, INDICES]) for path in cohort.scans.path]
    return np.moveaxis(planes, 3, 1)


def timed(work: Callable[[], object]) -> tuple[object, float]:
    start = time.process_time()
    return work(), (time.process_time() - start) / PEOPLE * 1000


if __name__ == "__main__":
    for suffix in (".nii", ".nii.gz"):
        with tempfile.TemporaryDirectory() as folder:
            write_cohort(Path(folder), suffix)
            cohort, check_ms = timed(partial(load_cohort, folder))
            (planes, our_ms), (expected, their_ms) = (timed(partial(way, cohort)) for way in (ours, with_nibabel))
            np.testing.assert_allclose(planes, expected, atol=1e-5)
            print(
                f"{suffix:<8} ms a map: planes {our_ms:.1f}, nibabel {their_ms:.1f} ({their_ms / our_ms:.1f} times); "
                f"the check, done once, {check_ms:.1f}"
            )
