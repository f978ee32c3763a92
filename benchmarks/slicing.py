"""From 220^3 maps to the paper's twelve slices, against med2image and a loop over nibabel's `get_fdata`.

    python benchmarks/slicing.py [--med2image COMMAND] [--people 100]

Our time includes checking every file, checksum and hash included. The maps are simulated float32 noise in an ellipsoid,
which compresses as badly as real maps do. med2image 2.6.6 needs its own environment: nibabel 4.0.2 and numpy 1.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
from isal import igzip
from mock_adni import ellipsoid

from tbm_helpers.data.loading import load_cohort
from tbm_helpers.learning.slices import make_slices

INDICES = list(range(48, 115, 6))


def write_cohort(folder: Path, suffix: str, people: int) -> list[Path]:
    rng, brain = np.random.default_rng(0), ellipsoid(220)
    paths = [folder / ("CN", "AD")[person % 2] / f"p{person}{suffix}" for person in range(people)]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        content = nib.Nifti1Image(
            np.exp(0.2 * rng.standard_normal(brain.shape, np.float32).T * brain), np.eye(4)
        ).to_bytes()
        path.write_bytes(igzip.compress(content) if suffix.endswith(".gz") else content)
    return paths


def compare(folder: Path, suffix: str, people: int, med2image: str | None) -> None:
    paths = write_cohort(folder, suffix, people)
    start = time.perf_counter()
    cohort = load_cohort(folder)
    checked = time.perf_counter()
    slices = make_slices(cohort, "axial")
    sliced = time.perf_counter()
    expected = [np.log(nib.load(path).get_fdata()[:, :, INDICES]) for path in cohort.scans.path]
    ours, theirs = (sliced - start) / people, (time.perf_counter() - sliced) / people
    np.testing.assert_allclose(np.stack(cohort.planes(0, slices.recipe.cuts), axis=-1), expected[0], atol=1e-5)
    print(f"{suffix}: {1000 * ours:.0f} ms a map, of which the check takes {1000 * (checked - start) / people:.0f}")
    print(f"  nibabel {1000 * theirs:.0f} ms: {theirs / ours:.1f} times")
    if med2image:
        start = time.perf_counter()
        for path in paths[:2]:
            subprocess.run(
                [med2image, "-i", path, "-d", folder / "png", "-o", "x.png"], check=True, capture_output=True
            )
        theirs = (time.perf_counter() - start) / 2
        print(f"  med2image {theirs:.1f} s for {len(list(folder.glob('png/*.png')))} slices: {theirs / ours:.0f} times")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--med2image", metavar="COMMAND")
    parser.add_argument("--people", type=int, default=100)
    for suffix in (".nii", ".nii.gz"):
        with tempfile.TemporaryDirectory() as scratch:
            compare(Path(scratch), suffix, **vars(parser.parse_args()))
