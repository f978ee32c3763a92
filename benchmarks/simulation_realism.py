"""Measure a simulated cohort as one would a real one. docs/simulation.md holds the results.

python benchmarks/simulation_realism.py [--per-group 300] [--data REAL_MAPS --ventricles MASK]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.files.volumes import read_volume
from tbm_helpers.data.loading import load_cohort
from tbm_helpers.morphometry.simulation.cohorts import simulate_cohort
from tbm_helpers.morphometry.simulation.population import CHANGES, brain
from tbm_helpers.reading import GROUPS

SLAB_MM = (-4, 27)  # what the OASIS maps cover
CONTROLS = 72


def texture(cohort: Cohort) -> None:
    """The spread of log J between controls, and its correlation between points at a distance from left to right."""
    heights = cohort.grid.positions_mm(2)
    slab = (heights >= SLAB_MM[0]) & (heights <= SLAB_MM[1])
    rows = cohort.people.query("diagnosis == 'CN'").index[:CONTROLS]
    maps, mask = np.array([np.asarray(cohort.read(row).dataobj)[..., slab] for row in rows]), cohort.mask[..., slab]
    maps -= maps.mean(axis=0)
    print("SD of log J, 5th, 50th and 95th percentile:", np.percentile(maps.std(0, ddof=1)[mask], [5, 50, 95]).round(2))
    for distance in (2, 4, 8, 12, 16):
        step = round(distance / cohort.grid.voxel_mm[0])
        both = mask[step:] & mask[:-step]
        r = np.corrcoef(maps[:, step:][:, both].ravel(), maps[:, :-step][:, both].ravel())[0, 1]
        print(f"correlation at {distance} mm: {r:.2f}")


def effects(cohort: Cohort, masks: dict[str, np.ndarray]) -> None:
    maps = (np.asarray(cohort.read(row).dataobj) for row in cohort.scans.index)
    volumes = pd.DataFrame([[np.exp(one[mask]).mean() for mask in masks.values()] for one in maps], columns=list(masks))
    mean, sd = (volumes.groupby(cohort.scans.diagnosis).agg(how) for how in ("mean", "std"))
    d = (mean - mean.loc["CN"]) / np.sqrt((sd**2 + sd.loc["CN"] ** 2) / 2)
    table = {"percent": 100 * (mean / mean.loc["CN"] - 1), "d": d, "sd": sd / mean.loc["CN"]}
    print(pd.concat(table).T.round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--per-group", type=int, default=300)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--ventricles", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        atlas, start = brain(2.0).atlas, time.process_time()
        simulate_cohort(Path(folder), dict.fromkeys(GROUPS, args.per_group), jobs=1)
        print(f"Simulated, {(time.process_time() - start) / (3 * args.per_group):.3f} CPU seconds a person")
        simulated = load_cohort(Path(folder))
        texture(simulated)
        effects(simulated, {name: atlas.mask(*change.regions, side=change.side) for name, change in CHANGES.items()})
    if args.data:
        print("Real")
        texture(real := load_cohort(args.data))
        if args.ventricles:
            effects(real, {"ventricles": read_volume(args.ventricles).get_fdata() > 0})
