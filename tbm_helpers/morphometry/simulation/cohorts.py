"""Simulated cohorts and scans on real anatomy, with a known group effect (see docs/simulation.md)."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from nibabel import Nifti1Image
from scipy import ndimage
from threadpoolctl import threadpool_limits

from tbm_helpers import storage
from tbm_helpers.data.files.survey import SIMULATED
from tbm_helpers.data.grid import Grid
from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.jacobian import jacobian_determinant
from tbm_helpers.morphometry.simulation import anatomy, population
from tbm_helpers.morphometry.simulation.flow import moser_flow
from tbm_helpers.progress import progress
from tbm_helpers.reading import GROUPS

SMALLEST_GROUP, MOST_SUBJECTS, LARGEST_EFFECT = 5, 10_000, 2.0
STORED_STEP = 2.0**-10  # maps are 16-bit integers, and a power of two keeps the background at exactly 1
T1_NOISE = 0.02  # of the brightest white matter


@dataclass(frozen=True, eq=False)
class SimulatedScan:
    t1: Nifti1Image  # the person's brain, in their own space
    jacobian: Nifti1Image  # the plain determinant of `displacement`, in the template's space
    displacement: np.ndarray  # (X, Y, Z, 3), millimetres along RAS, from the template to the person
    grid: Grid
    mask: np.ndarray  # the template's brain


def group_sizes(subjects: int | Mapping[str, int]) -> dict[str, int]:
    """A total shared out in the paper's proportions, or exact counts once checked."""
    total = sum(subjects.values()) if isinstance(subjects, Mapping) else subjects
    if total > MOST_SUBJECTS:
        raise InputError(f"Cannot simulate {total} subjects. Ask for at most {MOST_SUBJECTS}.")
    if isinstance(subjects, Mapping):
        if not subjects or set(subjects) - set(GROUPS) or min(subjects.values()) < 1:
            raise InputError(
                f"Cannot simulate the groups {dict(subjects)}. Give counts of 1 or more for CN, MCI or AD."
            )
        return {group: int(subjects[group]) for group in GROUPS if group in subjects}
    if total < (fewest := SMALLEST_GROUP * len(GROUPS)):
        raise InputError(f"Cannot simulate {total} subjects. Ask for at least {fewest}, or {SMALLEST_GROUP} a group.")
    share = total / sum(group.subjects for group in population.DEMOGRAPHICS.values())
    cn, ad = (max(SMALLEST_GROUP, round(population.DEMOGRAPHICS[group].subjects * share)) for group in ("CN", "AD"))
    return {"CN": cn, "MCI": int(total) - cn - ad, "AD": ad}


def simulate_cohort(
    out: Path,
    subjects: int | Mapping[str, int] = 90,
    seed: int = 0,
    voxel_mm: float = 2.0,
    effect: float = 1.0,
    jobs: int | None = None,
) -> Path:
    """Write a cohort folder, or whatever is missing from one that these same arguments began.

    `effect` scales the groups' differences: 0 is none, and 1 is the size given in `population.CHANGES`.
    """
    out, sizes = Path(out), group_sizes(subjects)
    if not 0 <= effect <= LARGEST_EFFECT:
        raise InputError(f"Cannot simulate an effect of {effect}. Choose one from 0 to {LARGEST_EFFECT:g}.")
    diagnoses = _generator(seed).permutation(np.repeat(list(sizes), list(sizes.values())))
    population.check_voxel_size(voxel_mm)
    _claim(out, {"subjects": sizes, "seed": int(seed), "voxel_mm": float(voxel_mm), "effect": float(effect)})
    rows, missing = [], []
    for number, diagnosis in enumerate(diagnoses, 1):
        name, rng = f"sim-{number:0{max(3, len(str(len(diagnoses))))}}", _generator(seed, number)
        person = population.draw_person(diagnosis, effect, rng)
        rows.append({"participant_id": name, "diagnosis": diagnosis, "age": person.age, "sex": person.sex})
        if not (path := out / f"{name}_jacobian.nii.gz").exists():
            missing.append((path, person, rng))
    if missing:
        brain = population.brain(voxel_mm)
        _write_reference(out / "reference", brain, effect)
        tasks = progress(missing, doing="Simulating", unit="maps")
        with threadpool_limits(1):  # the threads of BLAS would spend their time waiting for ours
            Parallel(jobs or -1, prefer="threads")(delayed(_write_map)(brain, *task) for task in tasks)
    if not (out / "participants.tsv").exists():
        storage.write_table(out / "participants.tsv", pd.DataFrame(rows))
    return out


def simulate_scan(diagnosis: str = "AD", seed: int = 0, voxel_mm: float = 2.0) -> SimulatedScan:
    """One person's T1 scan with its true deformation. A seed gives the same person whatever the diagnosis."""
    if diagnosis not in GROUPS:
        raise InputError(f"Cannot simulate the diagnosis {diagnosis!r}. Choose CN, MCI or AD.")
    brain, rng = population.brain(voxel_mm), _generator(seed, 1)
    wanted = np.exp(brain.log_jacobian(population.draw_person(diagnosis, 1.0, rng), rng))
    # The grid keeps its volume, so the space around the brain gives up what the brain gains.
    wanted[~brain.mask] *= (wanted.size - wanted[brain.mask].sum()) / wanted[~brain.mask].sum()
    moved = moser_flow(wanted) - np.indices(wanted.shape, dtype=np.float32)
    displacement = np.moveaxis(moved * voxel_mm, 0, -1)
    t1 = ndimage.map_coordinates(np.asarray(brain.template.dataobj), moser_flow(wanted, inverse=True), order=1)
    t1 = np.abs(t1 + (t1 > 0) * T1_NOISE * rng.standard_normal(t1.shape, dtype=np.float32))
    jacobian = jacobian_determinant(displacement, brain.grid.affine)
    return SimulatedScan(_marked(brain.grid, t1), _marked(brain.grid, jacobian), displacement, brain.grid, brain.mask)


def _generator(seed: int, stream: int = 0) -> np.random.Generator:
    if seed < 0:
        raise InputError(f"Cannot simulate with the seed {seed}. Choose a whole number from 0 up.")
    return np.random.default_rng([seed, stream])


def _claim(out: Path, recipe: dict[str, Any]) -> None:
    """Mark `out` as this simulation's, unless it holds anything else."""
    model = storage.digest(population.CHANGES, anatomy.SCALES, anatomy.ZONES, anatomy.EDGE_MM)
    description = {"format": 1, "simulated": True, "scale": "plain", "space": "mni", "notes": []}
    description["simulation"] = recipe | {"model": model}
    try:
        if not any(not path.name.startswith(".") for path in out.glob("*")):
            storage.write_json(out / "cohort.json", description)
    except OSError as error:
        raise InputError(f"{out} cannot be written as a folder ({error.strerror}). Choose another.") from error
    try:
        same = storage.read_json(out / "cohort.json") == description
    except (OSError, ValueError):
        same = False
    if not same:
        raise InputError(
            f"{out} holds files that are not from this simulation: other data, or maps simulated with other settings "
            "or by another version. Choose a new or empty folder."
        )


def _marked(grid: Grid, values: np.ndarray) -> Nifti1Image:
    image = grid.image(values)
    image.header["descrip"] = SIMULATED.encode()
    return image


def _write_map(brain: population.Brain, path: Path, person: population.Person, rng: np.random.Generator) -> None:
    jacobian = np.exp(brain.log_jacobian(person, rng) * brain.mask)
    steps = np.rint(jacobian / STORED_STEP).clip(1, 2**15 - 1).astype(np.int16)
    brain.grid.save(path, steps, SIMULATED, STORED_STEP)


def _write_reference(folder: Path, brain: population.Brain, effect: float) -> None:
    images = {
        "template": np.asarray(brain.template.dataobj),
        "atlas": brain.atlas.labels,
        "mask": brain.mask.astype("u1"),
    }
    for name, values in images.items():
        brain.grid.save(folder / f"{name}.nii.gz", values)
    for group in GROUPS[1:]:
        brain.grid.save(folder / f"true_effect_{group}.nii.gz", brain.true_effect(group, effect), SIMULATED)
