"""Registration against ANTs SyN: scans per hour, overlap with manual labels, volumes and folds.

    python benchmarks/registration.py DATA [--ants PYTHON] [--ants-scans N] [--skull-pair HEAD BRAIN]...

DATA holds <scan>_T1w.nii.gz with <scan>_labels.nii.gz (MICCAI 2012 label numbers), and scans.tsv (scan, person).
PYTHON is an interpreter with antspyx, which needs an environment of its own. Both tools get every core.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from tbm_helpers.data.atlas import cerebra, icbm152
from tbm_helpers.data.files.volumes import read_volume
from tbm_helpers.morphometry.registration.batch import make_maps
from tbm_helpers.morphometry.registration.chain import register
from tbm_helpers.morphometry.registration.fields import grid_of, points, sample, values
from tbm_helpers.morphometry.registration.scans import scans_from_paths
from tbm_helpers.morphometry.registration.template import Template

STRUCTURES = {
    "hippocampus": (47, 48),
    "amygdala": (31, 32),
    "lateral_ventricle": (51, 52),
    "thalamus": (59, 60),
    "putamen": (57, 58),
    "caudate": (36, 37),
}
CORTEX = {
    "entorhinal": (116, 117),
    "parahippocampal": (170, 171),
    "fusiform": (122, 123),
    "inferior_temporal": (132, 133),
    "middle_temporal": (154, 155),
    "insula": (102, 103, 172, 173),
    "precuneus": (168, 169),
    "cuneus": (114, 115),
    "lingual": (134, 135),
    "superior_parietal": (198, 199),
}
# Timed from reading the scan to writing its Jacobian. Starting Python and warping the labels are not counted.
ANTS = """
import sys, time, ants
template, scan, labels, out = sys.argv[1:]
fixed = ants.image_read(template)
wall, cpu = time.perf_counter(), time.process_time()
found = ants.registration(fixed, ants.image_read(scan), "SyN", outprefix=out + "/ants_")["fwdtransforms"]
ants.create_jacobian_determinant_image(fixed, found[0]).to_filename(out + "/jacobian.nii.gz")
print(time.perf_counter() - wall, time.process_time() - cpu)
ants.apply_transforms(fixed, ants.image_read(labels), found, "nearestNeighbor").to_filename(out + "/labels.nii.gz")
"""


def dice(warped_labels: np.ndarray) -> dict[str, float]:
    """Overlap with CerebrA on its 1 mm grid, both sides together."""
    pairs = {name: (np.isin(warped_labels, ids), cerebra().mask(name)) for name, ids in (STRUCTURES | CORTEX).items()}
    return {name: 2 * (a & b).sum() / (a.sum() + b.sum()) for name, (a, b) in pairs.items()}


def describe(overlaps: pd.DataFrame) -> str:
    deep, cortex = overlaps[list(STRUCTURES)], overlaps[list(CORTEX)]
    return f"{deep.mean(axis=None):.3f} {deep.mean().round(3).to_dict()}; in the cortex {cortex.mean(axis=None):.3f}"


def our_dice(data: Path, scan: str, reference: Path) -> dict[str, float]:
    """The field is not kept on disk, so the scan is registered again; the chain gives the same answer every time."""
    registered = register(read_volume(data / f"{scan}_T1w.nii.gz"), Template.load(reference))
    at = registered.in_scan(points(grid_of(cerebra().image)))
    return dice(sample(read_volume(data / f"{scan}_labels.nii.gz"), at, order=0))


def run_ants(python: str, data: Path, scan: str, out: Path) -> dict[str, float]:
    nib.save(icbm152(), out / "template.nii")
    arguments = [out / "template.nii", data / f"{scan}_T1w.nii.gz", data / f"{scan}_labels.nii.gz", out]
    printed = subprocess.run([python, "-c", ANTS, *arguments], check=True, stdout=subprocess.PIPE, text=True).stdout
    wall, cpu = map(float, printed.split()[-2:])
    labels = sample(read_volume(out / "labels.nii.gz"), points(grid_of(cerebra().image)), order=0)
    return {"seconds": wall, "cpu": cpu, **dice(labels)}


def our_volumes(out: Path) -> pd.DataFrame:
    return pd.read_csv(out / "volumes.csv").pivot(index="scan", columns="region", values="volume_mm3")


def disagreement(one: pd.Series, other: pd.Series) -> str:
    gap = one / other - 1
    wide = gap[gap.abs() > 0.05].map("{:+.0%}".format).to_dict()
    return (
        f"median gap {gap.abs().median():.1%}, largest {gap.abs().max():.1%}, "
        f"{gap[list(STRUCTURES)].abs().max():.1%} in the deep structures; {len(wide)} of {len(gap)} over 5% {wide}"
    )


def report_volumes(data: Path, people: pd.Series, out: Path) -> None:
    ours = our_volumes(out).rename(lambda scan: scan.removesuffix("_T1w")).loc[people.index]
    labels = [read_volume(data / f"{scan}_labels.nii.gz") for scan in people.index]
    for name, ids in (STRUCTURES | CORTEX).items():
        manual = [np.isin(values(image), ids).sum() * grid_of(image).voxel_mm.prod() for image in labels]
        rescans = [f"{np.ptp(own) / own.mean():.1%}" for _, own in ours[name].groupby(people) if len(own) > 1]
        r, ratio = np.corrcoef(ours[name], manual)[0, 1], (ours[name] / manual).agg(["min", "max"]).round(2).tolist()
        print(f"{name:<18} r with the labelled volume {r:.3f}, ratio {ratio}, rescans differ by {', '.join(rescans)}")
    for person, own in ours.groupby(people):
        if len(own) > 1:
            print(f"Two scans of {person}: {disagreement(own.iloc[0], own.iloc[1])}")


def report_skull(pair: list[Path], out: Path) -> None:
    scans = scans_from_paths(pair)
    make_maps(scans, out, "mni")
    head, brain = (our_volumes(out).loc[scan] for scan in scans.scan)
    print(f"{pair[0].name} against {pair[1].name}: {disagreement(head, brain)}")


def main(out: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--ants", metavar="PYTHON")
    parser.add_argument("--ants-scans", type=int, metavar="N", help="give ANTs only the first N scans")
    parser.add_argument("--skull-pair", nargs=2, type=Path, action="append", default=[], metavar=("HEAD", "BRAIN"))
    arguments = parser.parse_args()
    data = arguments.data
    people = pd.read_csv(data / "scans.tsv", sep="\t", dtype=str).set_index("scan").person

    start = time.perf_counter()
    scans = scans_from_paths(data / f"{scan}_T1w.nii.gz" for scan in people.index)
    qc = make_maps(scans, out / "maps")
    seconds = (time.perf_counter() - start) / len(qc)
    print(f"Ours, start-up and all files included: {seconds:.1f} s a scan, {3600 / seconds:.0f} scans an hour")
    print(f"{qc.passed.sum()} of {len(qc)} passed QC, with {qc.folded_voxels.sum()} folded voxels")
    print(f"Similarity from {qc.similarity.min()} to {qc.similarity.max()}")
    scored = Parallel(-1)(delayed(our_dice)(data, scan, out / "maps" / "reference") for scan in people.index)
    ours = pd.DataFrame(scored, people.index)
    print(f"Dice {describe(ours)}")
    print(f"Dice by scan {ours[list(STRUCTURES)].mean(axis=1).round(3).to_dict()}")
    report_volumes(data, people, out / "maps")
    for number, pair in enumerate(arguments.skull_pair):
        report_skull(pair, out / f"skull{number}")
    if arguments.ants:
        some = people.index[: arguments.ants_scans]
        ants = pd.DataFrame([run_ants(arguments.ants, data, scan, out) for scan in some])
        theirs = ants.seconds.mean()
        print(f"ANTs SyN on {len(some)} scans: {theirs:.1f} s a scan ({ants.cpu.mean():.0f} s of CPU)")
        print(f"ANTs' Dice {describe(ants)}")
        print(f"Ours on those scans {describe(ours.loc[some])}")
        print(f"Ours does {theirs / seconds:.1f} times as many scans an hour")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
