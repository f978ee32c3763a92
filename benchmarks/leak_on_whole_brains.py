"""Does AlexNet leak at the paper's spacing on real whole brains? They need no diagnoses: each gets a random label.

    python benchmarks/leak_on_whole_brains.py MAPS [--draws 5]

MAPS is a folder that `tbm jacobian` wrote, with one scan a person. Every draw deals out three labels anew, and trains
the demo's model 2 on twelve axial slices. So few people give few steps in an epoch, so the epochs are raised to give
about as many steps as the demo takes.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from notebook_cells import network_of

import tbm_helpers as tbm

DEMO = tbm.Settings()


def trial(maps: list[Path], seed: int, store: tbm.Store) -> list[dict[str, object]]:
    labels = np.random.default_rng(seed).permutation(np.resize(["CN", "MCI", "AD"], len(maps)))
    table = pd.DataFrame({"path": maps, "participant_id": [f"p{n}" for n in range(len(maps))], "diagnosis": labels})
    cohort, rows = tbm.load_cohort(table, reading=tbm.Reading(space="mni")), []
    for spacing_mm, unit in ((3, "slice"), (6, "slice"), (6, "subject")):
        slices = tbm.make_slices(cohort, spacing_mm=spacing_mm)
        splits, epochs = tbm.make_splits(slices, unit, seed=seed), DEMO.epochs * DEMO.subjects // len(maps)
        trained = tbm.fit_network("model2", network_of("05", slices), slices, splits, store, epochs=epochs)
        found = tbm.pick(tbm.score(trained.predictions), "model2", unit, metric="balanced_accuracy")
        rows.append({"spacing_mm": spacing_mm, "split": unit, "balanced_accuracy": found.value})
    return rows


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maps", type=Path)
    parser.add_argument("--draws", type=int, default=5)
    given = parser.parse_args()
    files = sorted(given.maps.absolute().glob("*_jacobian.nii.gz"))
    with tempfile.TemporaryDirectory() as scratch:
        found = pd.DataFrame(row for seed in range(given.draws) for row in trial(files, seed, tbm.Store(Path(scratch))))
    print(f"{len(files)} people with random labels, over {given.draws} draws; chance is 0.33")
    print(found.groupby(["spacing_mm", "split"]).balanced_accuracy.agg(["mean", "min", "max"]).round(2))
