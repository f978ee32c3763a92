"""Hippocampal volume in real patients: from OASIS-1's thin coronal T1 slabs to scores.

    python benchmarks/oasis_coronal.py SLABS REFERENCE_VOLUMES.csv [--auc] [--out DIR]

SLABS holds <id>_T1w.nii.gz, ten coronal planes in OASIS' atlas space, and participants.tsv with `cdr` and `etiv`.
`tbm jacobian` refuses slabs this thin, so its steps are called here, with every movement kept within the plane.
People with an even number chose the chain's settings; those with an odd number are held out.
DIR becomes a cohort folder of Jacobian and tissue-weighted maps, which `tbm run --data` takes.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from nibabel import Nifti1Image
from scipy.stats import bootstrap
from sklearn.metrics import roc_auc_score

from tbm_helpers.data.atlas import Atlas, cerebra
from tbm_helpers.data.files.survey import ON_TEMPLATE
from tbm_helpers.data.files.volumes import read_volume
from tbm_helpers.data.grid import Grid
from tbm_helpers.morphometry.registration import chain, engine, volumetry
from tbm_helpers.morphometry.registration.alignment import guide_to, settle
from tbm_helpers.morphometry.registration.fields import points, sample, values
from tbm_helpers.morphometry.registration.template import Template, mni_template
from tbm_helpers.storage import write_json

IN_PLANE = engine.ALL_FREE[[0, 2, 3, 8, 10, 11]]  # x and z, each from x, z and a shift


def slab_template(slabs: list[Nifti1Image]) -> Template:
    """ICBM152 and CerebrA, moved to where they best fit the mean slab, with maps of the slab's planes."""
    icbm = mni_template()
    mean = Nifti1Image(np.mean([values(slab) / values(slab).max() for slab in slabs], axis=0), slabs[0].affine)
    free = np.concatenate([IN_PLANE, engine.ALL_FREE[[6, 7]]])  # and the slab's tilt and place along y
    to_slab = engine.affine(mean, guide_to(icbm.t1).rough, np.diag([0.93, 0.93, 0.93, 1]), free)
    upright = Grid(icbm.t1.shape, icbm.t1.affine)
    t1, labels = (Nifti1Image(values(image), to_slab @ image.affine) for image in (icbm.t1, cerebra().image))
    grid = Grid(mean.shape, mean.affine)
    atlas = Atlas(grid.image(sample(labels, points(grid), order=0).astype(np.uint8)))
    return Template("ICBM152", upright.image(sample(t1, points(upright))), grid, atlas)


def measure(person: str, slab: Nifti1Image, template: Template, out: Path | None) -> dict[str, float]:
    aligned = settle(slab, guide_to(template.t1), np.eye(4), IN_PLANE)
    registered = chain.deform(aligned, template, axes=(0, 2))
    for kind, image in {"jacobian": registered.jacobian, "tissue": registered.tissue}.items() if out else ():
        template.grid.save(out / f"{person}_{kind}.nii.gz", image.astype(np.float32), ON_TEMPLATE + template.key)
    jacobian = registered.jacobian[template.atlas.mask("hippocampus")].sum() * aligned.scale
    return {"volume": volumetry.count(registered).loc["hippocampus"].sum(), "jacobian": jacobian}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("slabs", type=Path)
    parser.add_argument("reference", type=Path)
    parser.add_argument("--auc", action="store_true", help="also score against CDR; choose no setting by this")
    parser.add_argument("--out", type=Path, metavar="DIR")
    arguments = parser.parse_args()
    people = pd.read_csv(arguments.slabs / "participants.tsv", sep="\t", index_col="participant_id")
    slabs = [read_volume(arguments.slabs / f"{person}_T1w.nii.gz") for person in people.index]
    template = slab_template(slabs)
    if arguments.out:
        template.save(arguments.out / "reference")
        people.to_csv(arguments.out / "participants.tsv", sep="\t")
        write_json(arguments.out / "cohort.json", {"scale": "plain", "space": "unknown"})
    rows = [measure(*one, template, arguments.out) for one in zip(people.index, slabs, strict=True)]
    people = people.join(pd.DataFrame(rows, people.index))
    people["reference"] = pd.read_csv(arguments.reference, index_col="participant_id").sum(axis=1) / people.etiv
    known = people.dropna(subset="reference")
    odd = known.index.str[-1].astype(int) % 2 == 1
    for name, some in {"all": known, "chose settings": known[~odd], "held out": known[odd]}.items():
        for column in ("volume", "jacobian"):
            r, error = some[column].corr(some.reference), np.log(some[column] / some.reference).std()
            print(f"{name} ({len(some)}), {column}: r {r:.3f} with the reference over eTIV, error {error:.1%}")
    for column in ("volume", "jacobian", "reference") if arguments.auc else ():
        some = people.dropna(subset=column)
        pair = (some.cdr > 0, -some[column])
        low, high = bootstrap(pair, roc_auc_score, paired=True, n_resamples=2000, rng=0).confidence_interval
        print(
            f"CDR 0 against above 0 ({len(some)}), {column}: AUC {roc_auc_score(*pair):.2f} ({low:.2f} to {high:.2f})"
        )


if __name__ == "__main__":
    main()
