"""Do slabs through the hippocampus tell patients from controls better than slabs through the ventricles?

    python benchmarks/temporal_lobe.py HIPPOCAMPAL_MAPS VENTRICULAR_MAPS

The procedure was fixed before it met the hippocampal maps. It takes the people whom both cohorts have, and runs
notebook 10's recommended model on each, with every measure that the cohort offers, on the same 5 x 5 folds by person.
The outcome is the AUC for the mildest group against the rest, and its paired difference, as means over the repeats.
A second row gives the hippocampal cohort its Jacobians alone, which is all that the other one has.
"""

import sys

import pandas as pd

import tbm_helpers as tbm
from tbm_helpers.learning.linear import modalities

REPEATS = 5


def views_of(cohort: tbm.Cohort, people: pd.Index, every_measure: bool) -> tuple[dict, object]:
    voxels, registration = tbm.gather_voxels(cohort), modalities.registration_of(cohort)
    measures = {"tbm": voxels.values}
    if registration and every_measure:
        measures |= modalities.modality_features(cohort, registration)
    rows = cohort.people.reset_index().set_index("participant_id").loc[people, "index"]
    views = tbm.make_views({name: x[rows] for name, x in measures.items()}, voxels.mask, voxels.grid.voxel_mm)
    return views, tbm.medial_temporal(voxels, cohort.atlas)


def main(hippocampal: tbm.Cohort, ventricular: tbm.Cohort) -> None:
    table = hippocampal.people[hippocampal.people.participant_id.isin(ventricular.people.participant_id)]
    table = table.reset_index(drop=True)
    people, metric = pd.Index(table.participant_id), f"auc_{hippocampal.groups[0]}"
    inputs = {
        "hippocampal, every measure": views_of(hippocampal, people, True),
        "hippocampal, Jacobians alone": views_of(hippocampal, people, False),
        "ventricular": views_of(ventricular, people, True),
    }
    rows = []
    for seed in range(REPEATS):
        splits = tbm.make_splits(table, seed=seed, folds=5)
        answers = {
            name: tbm.cross_validate(views, table, splits, region)[0] for name, (views, region) in inputs.items()
        }
        for name, own in answers.items():
            auc = tbm.pick(tbm.score(own), "recommended", level="subject", metric=metric)
            gap = tbm.compare(own, answers["ventricular"], metric)
            rows.append([name, auc.value, auc.ci_low, auc.ci_high, gap.difference, gap.ci_low, gap.ci_high])
    print(f"{len(table)} people, of whom {(~table.in_template).sum()} are tested; {metric}")
    columns = ["maps", "auc", "low", "high", "minus ventricular", "gap low", "gap high"]
    print(pd.DataFrame(rows, columns=columns).groupby("maps", sort=False).mean().round(2).to_string())


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(tbm.load_cohort, sys.argv[1:]))
