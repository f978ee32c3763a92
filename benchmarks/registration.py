"""The T1 chain against labels and against ANTs SyN: speed, overlap, volumes, planted atrophy and stability.

    python benchmarks/registration.py DATA [--ants PYTHON] [--ants-scans N] [--skull-pair HEAD BRAIN]...

DATA holds labelled-t1/ (<scan>_T1w.nii.gz, <scan>_labels.nii.gz with MICCAI 2012's numbers, and scans.tsv),
neurite-3d/ (OASIS_<id>/norm.nii.gz and seg35.nii.gz) and tables/oasis_cross-sectional.csv.
PYTHON is an interpreter with antspyx, which needs an environment of its own. Times are CPU seconds on one thread.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from scipy import ndimage
from threadpoolctl import threadpool_limits

from tbm_helpers.data.atlas import cerebra, icbm152
from tbm_helpers.data.files.volumes import read_volume
from tbm_helpers.morphometry.registration import rehearsal, volumetry
from tbm_helpers.morphometry.registration.building import from_image
from tbm_helpers.morphometry.registration.chain import Registered, register
from tbm_helpers.morphometry.registration.fields import grid_of, points, sample, values
from tbm_helpers.morphometry.registration.folder import write_registration
from tbm_helpers.morphometry.registration.quality import assess
from tbm_helpers.morphometry.registration.template import mni_template


def both(*rights: int) -> tuple[int, ...]:
    return tuple(label for right in rights for label in (right, right + 1))


# Each region's numbers in the manual labels, and in FreeSurfer's. Dice is taken over the first six.
LABELS = {
    "hippocampus": (both(47), (14, 30)),
    "amygdala": (both(31), (15, 31)),
    "lateral_ventricle": (both(51), (3, 22)),
    "thalamus": (both(59), (7, 26)),
    "putamen": (both(57), (9, 28)),
    "caudate": (both(36), (8, 27)),
    "brainstem": ((35,), (13,)),
    "cerebellum_gray_matter": (both(38), (6, 25)),
    "cerebellum_white_matter": (both(40), (5, 24)),
    "inferior_lateral_ventricle": (both(49), (4, 23)),
    "temporal_cortex": (both(116, 122, 132, 154, 170, 180, 184, 200, 202, 206), ()),
    "parietal_cortex": (both(106, 148, 168, 174, 176, 194, 198), ()),
    "occipital_cortex": (both(108, 114, 128, 134, 144, 156, 160, 196), ()),
    "frontal_cortex": (
        both(104, 112, 118, 120, 124, 136, 140, 142, 146, 150, 152, 162, 164, 178, 182, 186, 190, 192, 204),
        (),
    ),
}
DEEP = list(LABELS)[:6]
HELD_OUT = ["1001", "1004", "1006", "1024", "1122", *(f"OAS1_{n:04}_MR1" for n in (2, 5, 7, 9, 10))]
# Timed from reading the scan to writing its Jacobian. Starting Python and warping the labels are not counted.
ANTS = """
import sys, time, ants
template, scan, labels, out = sys.argv[1:]
fixed = ants.image_read(template)
cpu = time.process_time()
found = ants.registration(fixed, ants.image_read(scan), "SyN", outprefix=out + "/ants_")["fwdtransforms"]
ants.create_jacobian_determinant_image(fixed, found[0]).to_filename(out + "/jacobian.nii.gz")
print(time.process_time() - cpu)
ants.apply_transforms(fixed, ants.image_read(labels), found, "nearestNeighbor").to_filename(out + "/labels.nii.gz")
"""


def dice(labels: Nifti1Image, at: np.ndarray) -> float:
    """The mean overlap with CerebrA, whose voxels lie at the points `at` of the manual `labels`."""
    warped = sample(labels, at, order=0)
    pairs = [(np.isin(warped, LABELS[name][0]), cerebra().mask(name)) for name in DEEP]
    return float(np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs]))


def run_ours(t1: Path, labels: Path, out: Path) -> dict[str, float]:
    """Timed from reading the scan to writing its maps, volumes, verdict and picture."""
    start = time.process_time()
    write_registration(out, registered := register(read_volume(t1), mni_template()))
    cpu = time.process_time() - start
    return {"cpu": cpu, "dice": dice(read_volume(labels), registered.in_scan(points(grid_of(cerebra().image))))}


def measure(t1: Path, labelled: Path, manual: bool) -> dict[str, float]:
    registered = register(scan := read_volume(t1), mni_template())
    row = assess(registered) | sizes(registered)
    labels = read_volume(labelled)
    row |= {f"true_{name}": np.isin(values(labels), ids[not manual]).sum() for name, ids in LABELS.items()}
    if manual:
        row["dice"] = dice(labels, registered.in_scan(points(grid_of(cerebra().image))))
        row |= planted(scan, values(labels), registered)
    return row


def sizes(registered: Registered) -> dict[str, float]:
    template = registered.template
    voxel_mm3 = template.grid.voxel_mm.prod() * registered.aligned.scale
    jacobian = registered.jacobian[template.atlas.mask("hippocampus")].sum() * voxel_mm3
    return {**volumetry.count(registered).sum(axis=1), "jacobian": jacobian}


def planted(scan: Nifti1Image, labels: np.ndarray, clean: Registered) -> dict[str, float]:
    """Turn 22% of the hippocampi into CSF: how much of that shows, and what moves far away."""
    withered = rehearsal.with_atrophy(scan, np.isin(labels, both(47)), np.isin(labels, both(49, 51)), 0.22)
    after, template = register(withered, clean.template), clean.template
    away = ndimage.distance_transform_edt(~template.atlas.mask("hippocampus"), template.grid.voxel_mm)
    moved = np.abs(after.jacobian / clean.jacobian - 1)[template.mask & (away > 70)] > 0.05
    lost = {f"lost_{name}": 1 - sizes(after)[name] / sizes(clean)[name] for name in ("hippocampus", "jacobian")}
    return lost | {"moved": moved.mean()}


def agreement(ours: pd.Series, true: pd.Series) -> str:
    ratio, slope = np.log(ours / true), np.polyfit(np.log(true), np.log(ours), 1)[0]
    return f"r {ours.corr(true):.3f}, error {ratio.std():.1%}, ratio {np.exp(ratio.mean()):.2f}, slope {slope:.2f}"


def report(title: str, rows: pd.DataFrame) -> None:
    print(f"\n{title}: {len(rows)} scans, {(rows.reason == '').sum()} passed, {rows.folded_voxels.sum()} folded voxels")
    for name in (name for name in LABELS if rows[f"true_{name}"].all()):
        print(f"  {name:28}{agreement(rows[name], rows[f'true_{name}'])}")
    print(f"  {'hippocampus by its Jacobian':28}{agreement(rows.jacobian, rows.true_hippocampus)}")
    print(f"  {'intracranial volume':28}{agreement(rows.etiv_mm3, rows.true_etiv)}")
    if "dice" in rows:
        print(rows[["dice", "lost_hippocampus", "lost_jacobian", "moved"]].agg(["min", "mean", "max"]).round(3))


def disagreement(one: pd.Series, other: pd.Series) -> str:
    gap = (one[volumetry.WRITTEN] / other[volumetry.WRITTEN] - 1).astype(float).abs()
    return f"median gap {gap.median():.1%}, hippocampus {gap.hippocampus:.1%}, largest {gap.max():.1%} ({gap.idxmax()})"


def run_ants(python: str, t1: Path, labels: Path, out: Path) -> dict[str, float]:
    nib.save(icbm152(), out / "template.nii")
    command = [python, "-c", ANTS, out / "template.nii", t1, labels, out]
    one_thread = os.environ | {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1"}
    cpu = float(subprocess.check_output(command, env=one_thread).split()[-1])
    return {"cpu": cpu, "dice": dice(read_volume(out / "labels.nii.gz"), points(grid_of(cerebra().image)))}


def main(scratch: Path) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--ants", metavar="PYTHON")
    parser.add_argument("--ants-scans", type=int, default=2, metavar="N", help="give ANTs the first N held-out scans")
    parser.add_argument("--skull-pair", nargs=2, type=Path, action="append", default=[], metavar=("HEAD", "BRAIN"))
    arguments = parser.parse_args()
    folder = arguments.data / "labelled-t1"
    people = pd.read_csv(folder / "scans.tsv", sep="\t", dtype=str).set_index("scan").person
    etiv = pd.read_csv(arguments.data / "tables/oasis_cross-sectional.csv", index_col="ID").eTIV * 1000
    files = {scan: (folder / f"{scan}_T1w.nii.gz", folder / f"{scan}_labels.nii.gz") for scan in people.index}
    others = {p.name[6:]: (p / "norm.nii.gz", p / "seg35.nii.gz") for p in sorted(arguments.data.glob("neurite-3d/*"))}

    first = read_volume(files[HELD_OUT[0]][0])
    for name, scan, template in (("ICBM152", icbm152(), mni_template()), ("A scan", first, from_image(first))):
        own = register(scan, template)
        jacobian = own.jacobian[own.mask]
        print(
            f"{name} to itself: scale {own.aligned.scale:.4f}, J {jacobian.min():.3f} to {jacobian.max():.3f}, "
            f"and off by over 2% in {(np.abs(jacobian - 1) > 0.02).sum()} of {jacobian.size} voxels"
        )

    manual = pd.DataFrame([measure(*pair, True) for pair in files.values()], people.index)
    manual["true_etiv"] = (people + "_MR1").map(etiv)
    automatic = pd.DataFrame([measure(*pair, False) for pair in others.values()], list(others))
    for title, rows in {"Manual labels": manual, "FreeSurfer's labels": automatic.assign(true_etiv=etiv)}.items():
        report(title, rows)
        report(f"{title}, held out", rows[rows.index.isin(HELD_OUT)])
    for _, scans in manual.groupby(people):
        if len(scans) > 1:
            print(f"A rescan: {disagreement(scans.iloc[0], scans.iloc[1])}")
    for pair in arguments.skull_pair:
        head, brain = (register(read_volume(path), mni_template()) for path in pair)
        print(f"{pair[0].name} against {pair[1].name}: {disagreement(*map(pd.Series, map(sizes, (head, brain))))}")
        print(f"  quality control: {[assess(one)['reason'] or 'passed' for one in (head, brain)]}", flush=True)
    if arguments.ants:
        some = HELD_OUT[: arguments.ants_scans]
        # In turns, so that both meet the same load on the machine.
        turns = [(run_ants(arguments.ants, *files[n], scratch), run_ours(*files[n], scratch)) for n in some]
        ants, ours = (pd.DataFrame(runs).mean() for runs in zip(*turns, strict=True))
        print(f"On {len(some)} scans, ANTs SyN: {ants.round(3).to_dict()}; ours: {ours.round(3).to_dict()}")
        print(f"Ours is {ants.cpu / ours.cpu:.1f} times as fast")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary, threadpool_limits(1):
        main(Path(temporary))
