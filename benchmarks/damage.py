"""Quality control on damaged copies: each must fail, or keep every volume within 10% of the clean scan's.

    python benchmarks/damage.py SCAN_T1w.nii.gz...

Each scan is a brain-only T1 of 1 mm voxels, with <scan>_labels.nii.gz beside it (MICCAI 2012 label numbers).
"""

import sys
import tempfile
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import from_matvec
from nibabel.eulerangles import euler2mat
from scipy import ndimage, stats

from tbm_helpers.data.files.volumes import read_volume
from tbm_helpers.morphometry.registration.batch import make_maps
from tbm_helpers.morphometry.registration.chain import register
from tbm_helpers.morphometry.registration.fields import grid_of, points, sample, shrink, values
from tbm_helpers.morphometry.registration.folder import MapFolder
from tbm_helpers.morphometry.registration.scans import scans_from_paths
from tbm_helpers.morphometry.registration.template import mni_template

PLACES = {"hippocampus": 47, "thalamus": 60, "putamen": 57, "precuneus": 168, "frontal": 143, "temporal": 155}


def other_intensities(t1: np.ndarray, labels: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """`t1` has white matter at 1."""
    brain, random = t1 > 0, np.random.default_rng(0)
    across = np.linspace(-1, 1, len(t1))[:, None, None]
    yield "z_scored", brain * (t1 - t1[brain].mean()) / t1[brain].std()
    yield "raised", brain * (t1 + 2)
    yield "squared", t1**2
    yield "rooted", t1**0.5
    yield "equalised", brain * (stats.rankdata(t1).reshape(t1.shape) - (~brain).sum())
    yield "saturated", t1.clip(0, 0.75)
    yield "inverted", brain * (1.3 - t1)
    yield "posterised", np.rint(t1 * 12)
    yield "segmented", np.digitize(t1, [0.01, 0.45, 0.82])
    yield "atlas", labels
    yield "shaded", t1 * np.exp(0.5 * across)
    yield "banded", t1 * (1 + 0.2 * np.sin(np.arange(t1.shape[2]) / 6))
    for percent in (5, 10, 20):
        yield f"noise_{percent}", brain * np.abs(t1 + random.normal(0, percent / 100, t1.shape))
    for sigma in (0.7, 1.2, 2):
        yield f"blur_{sigma}", brain * ndimage.gaussian_filter(t1, sigma)
    for percent in (15, 30, 50):
        ghosts = (np.roll(t1, 7, 1) + np.roll(t1, -6, 0)) / 2
        yield f"ghost_{percent}", brain * (t1 + percent / 100 * (ghosts - t1))
    yield "far_ghost", brain * (t1 + 0.3 * np.roll(t1, t1.shape[1] // 3, 1))


def with_parts_lost(t1: np.ndarray, labels: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    voxels = np.moveaxis(np.indices(t1.shape, np.float32), 0, -1)
    lesions = [("hippocampus", 22, 0.2), ("hippocampus", 10, 0), ("hippocampus", 12, 1.4), ("thalamus", 12, 0.2)]
    lesions += [("putamen", 14, 0.55), ("precuneus", 18, 0), ("frontal", 20, 0.2), ("temporal", 15, 1.4)]
    for place, radius, brightness in lesions:
        ball = np.linalg.norm(voxels - np.argwhere(labels == PLACES[place]).mean(axis=0), axis=-1) < radius
        yield f"{place}_{radius}mm_at_{brightness}", np.where(ball & (t1 > 0), brightness, t1)
    cuts = [("top", (0, 0, 1), 25), ("top", (0, 0, 1), 10), ("base", (0, 0, -1), 35), ("left", (-1, 0, 0), 12)]
    for name, outward, depth in [*cuts, ("forehead", (0, 0.7, 0.7), 20)]:
        height = voxels @ np.float32(outward)
        yield f"no_{name}_{depth}mm", t1 * (height < height[t1 > 0].max() - depth)
    yield "lost_planes", t1 * (np.abs(voxels[..., 1] - np.argwhere(labels == 47)[:, 1].mean()) > 2)


def with_scanner_faults(t1: np.ndarray, labels: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    brain, (x, y, z) = t1 > 0, np.ogrid[tuple(map(slice, t1.shape))]
    centre = np.argwhere(labels == PLACES["hippocampus"]).mean(axis=0)
    away = np.sqrt((x - centre[0]) ** 2 + (y - centre[1]) ** 2 + (z - centre[2]) ** 2)
    yield "spike", t1 + brain * 0.2 * np.sin(0.9 * x + 0.6 * y)
    yield "dropout", t1 * (1 - 0.4 * np.exp(-((away / 25) ** 2)))
    yield "interleaved", np.where(z % 2, t1, np.roll(t1, 4, 1))
    yield "stitched", np.where(y > centre[1], t1, np.roll(t1, 6, 2))
    yield "overflowed", t1 % 1.0
    # The head moved by 4 mm while the outer lines of k-space were read.
    inner = np.fft.rfftfreq(t1.shape[1])[:, None] < 0.08
    spectrum = np.where(inner, np.fft.rfft(t1, axis=1), np.fft.rfft(np.roll(t1, 4, 2), axis=1))
    yield "nodded", brain * np.abs(np.fft.irfft(spectrum, t1.shape[1], axis=1))


def with_other_geometry(scan: Nifti1Image) -> Iterator[tuple[str, Nifti1Image]]:
    t1, affine = values(scan), scan.affine
    for name, sizes in {"larger": [1.2] * 3, "smaller": [0.8] * 3, "wider": [1.2, 1, 1], "lower": [1, 1, 0.8]}.items():
        yield name, Nifti1Image(t1, affine @ np.diag([*sizes, 1]))
    for degrees in (45, 90):
        yield f"rolled_{degrees}", Nifti1Image(t1, from_matvec(euler2mat(y=np.radians(degrees))) @ affine)
    yield "sheared", Nifti1Image(t1, from_matvec(np.array([[1, 0, 0], [0, 1, 0.35], [0, 0, 1]])) @ affine)
    yield "back_to_front", Nifti1Image(t1[:, ::-1], affine)
    for mm in (2, 3):
        yield f"voxels_{mm}mm", shrink(scan, mm)
    for mm in (2, 3, 5):
        slices = ndimage.uniform_filter1d(t1, mm, axis=2)[:, :, ::mm]
        yield f"slices_{mm}mm", Nifti1Image(slices, affine @ np.diag([1, 1, mm, 1]))
    mni, registered = grid_of(mni_template().t1), register(scan, mni_template())
    yield "warped_to_mni", mni.image(sample(scan, registered.in_scan(points(mni))))
    yield "scaled_to_mni", Nifti1Image(t1, np.linalg.inv(registered.aligned.to_scan) @ affine)


def copies(path: Path) -> Iterator[tuple[str, Nifti1Image]]:
    scan, labels = read_volume(path), values(read_volume(str(path).replace("_T1w", "_labels")))
    t1 = values(scan) / np.median(values(scan)[np.isin(labels, (44, 45))])
    kinds = (other_intensities, with_scanner_faults, with_parts_lost)
    for name, data in chain([("clean", t1)], *(kind(t1, labels) for kind in kinds)):
        yield name, Nifti1Image(data.astype(np.float32), scan.affine)
    yield from with_other_geometry(scan)


def report(path: Path, scratch: Path) -> None:
    for name, copy in copies(path):
        copy.to_filename(scratch / f"{name}_T1w.nii")
    qc = (
        make_maps(scans_from_paths(sorted(scratch.glob("*.nii"))), scratch / "maps", "mni")
        .fillna({"note": ""})
        .set_index("scan")
    )
    volumes = MapFolder(scratch / "maps").table("volumes")
    sides = volumes.melt(["scan", "region"], ["left_mm3", "right_mm3"])
    volumes = sides.pivot(index="scan", columns=["region", "variable"], values="value")
    gaps = (volumes / volumes.loc["clean_T1w"] - 1).abs().drop("clean_T1w")
    for scan, row in qc.drop("clean_T1w").iterrows():
        outcome = row.reason or row.note or f"passes, {gaps.loc[scan].max():.0%} off in {gaps.loc[scan].idxmax()}"
        print(f"  {scan.removesuffix('_T1w'):26}{outcome}")
    wrong = (gaps > 0.1).any(axis=1).sum()
    print(f"{path.name}: {(~qc.passed).sum()} fail, {qc.passed.sum() - 1} pass, {wrong} of those wrongly", flush=True)


if __name__ == "__main__":
    for given in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            report(Path(given), Path(folder))
