"""Write a mock of ADNI's TBM download: invented ids and simulated maps, in ADNI's names and layout.

    python benchmarks/mock_adni.py OUT [--people 676] [--side 220]

The maps are blocks of noise in an ellipsoid, so that 29 GB of them fit in a small zip. The groups don't differ.
"""

import argparse
import csv
import json
import zipfile
from pathlib import Path

import nibabel as nib
import numpy as np
from isal import isal_zlib

from tbm_helpers.paper import COHORTS

PRODUCT = "TBM_Jacobian_Maps_[MDT_-_Screening]"
BLOCK = 10


def ellipsoid(side: int) -> np.ndarray:
    x, y, z = np.ogrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j, -1 : 1 : side * 1j]
    return np.asfortranarray((x / 0.65) ** 2 + (y / 0.8) ** 2 + (z / 0.65) ** 2 < 1)


def mock_map(brain: np.ndarray, rng: np.random.Generator) -> nib.Nifti1Image:
    side = len(brain)
    values = np.exp(rng.normal(0, 0.2, (-(-side // BLOCK),) * 3)).astype(np.float32)
    for axis in (2, 1, 0):
        values = values.repeat(BLOCK, axis)
    return nib.Nifti1Image(values.T[:side, :side, :side] * brain, np.diag([-1.0, 1, 1, 1]))


def write_download(out: Path, people: int = 676, side: int = 220) -> tuple[Path, Path]:
    """Return the zip and the collection's CSV. The groups have the shares of the paper's Table 1."""
    rng, brain = np.random.default_rng(0), ellipsoid(side)
    groups = [name for name, group in COHORTS["model1"].items() for _ in range(group.subjects)]
    download, collection = out / "download.zip", out / "collection.csv"
    out.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(download, "x", zipfile.ZIP_DEFLATED) as archive, collection.open("x", newline="") as table:
        archive.writestr("cohort.json", json.dumps({"simulated": True}))
        rows = csv.writer(table, quoting=csv.QUOTE_ALL)
        rows.writerow(["Image Data ID", "Subject", "Group", "Sex", "Age", "Visit", "Description", "Acq Date"])
        for number in range(people):
            ptid, series, image = f"{990 + number % 9}_S_{9000 + number}", f"S{number}", f"I{9_000_000 + number}"
            name = f"ADNI_{ptid}_MR_{PRODUCT}_Br_{2007 * 10**13 + number}_{series}_{image}.nii"
            with archive.open(f"ADNI/{ptid}/{PRODUCT}/2006-03-14_09_30_00.0/{series}/{name}", "w") as member:
                member._compressor = isal_zlib.compressobj(1, isal_zlib.DEFLATED, -15)
                member.write(mock_map(brain, rng).to_bytes())
            group, sex, age = groups[number * len(groups) // people], rng.choice(["M", "F"]), rng.integers(60, 90)
            rows.writerow([image, ptid, group, sex, age, "sc", PRODUCT.replace("_", " "), "3/14/2006"])
    return download, collection


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--people", type=int, default=676)
    parser.add_argument("--side", type=int, default=220)
    print("tbm check --data {} --labels {}".format(*write_download(**vars(parser.parse_args()))))
