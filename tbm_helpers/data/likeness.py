"""Telling whether two maps show one brain. Names can hide a second visit, but the folds of a brain can't."""

import base64
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from statistics import NormalDist

import numpy as np
from scipy import ndimage, sparse

from tbm_helpers.data.labels import names

DETAIL_MM = 16  # the full width at half maximum of the smoothing
SKETCHED_VOXELS = 6000
# docs/data.md gives the likeness of rescans and of different people.
LEAST_LIKENESS = 0.35
LEAST_UNREGISTERED = 0.6  # two heads that lie alike in the scanner share their outline
_RESCAN_LIKENESS = 0.65
_FALSE_ALARMS = 1e-4  # in a cohort, if the likeness of different people is normally distributed
_FEWEST_VOXELS, _ROWS_AT_ONCE, _EXAMPLES = 100, 500, 5


@cache
def _smoother(length: int, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter1d(np.eye(length, dtype=np.float32), sigma, axis=0, truncate=3)


def fine_detail(values: np.ndarray, mask: np.ndarray, voxel_mm: np.ndarray) -> np.ndarray:
    """What smoothing within `mask` takes from the `values` of its voxels.

    It tells people apart, where large ventricles would make strangers look alike.
    """
    volumes = np.zeros((2, *mask.shape), np.float32)
    volumes[0][mask], volumes[1] = values, mask
    # On grids this small, a matrix for each axis is several times faster than `gaussian_filter`.
    x, y, z = (_smoother(n, round(DETAIL_MM / 2.355 / mm, 4)) for n, mm in zip(mask.shape, voxel_mm, strict=True))
    volumes = y @ (volumes @ z.T)
    smooth, weights = (x @ volumes.reshape(2, len(x), -1)).reshape(volumes.shape)
    return values - smooth[mask] / weights[mask]


@cache
def _sketched(size: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(size)[:SKETCHED_VOXELS]


def sketch(volume: np.ndarray, brain: np.ndarray, voxel_mm: np.ndarray) -> str:
    """The sign of the fine detail at fixed places, as text. Signs hardly depend on how a map is scaled."""
    detail = np.zeros(volume.shape, np.float32)
    detail[brain] = fine_detail(volume[brain], brain, voxel_mm)
    kept = detail.ravel()[_sketched(detail.size)]
    return base64.b64encode(np.packbits([kept > 0, kept < 0], axis=1).tobytes()).decode()


def _departures(sketches: Sequence[str]) -> np.ndarray:
    """A row of unit length for each scan: how its signs depart from the cohort's, where most scans have brain."""
    packed = np.array([np.frombuffer(base64.b64decode(text), np.uint8).reshape(2, -1) for text in sketches])
    above, below = np.unpackbits(packed, axis=2).view(np.int8).swapaxes(0, 1)
    signs = above - below
    rows = signs[:, np.count_nonzero(signs, axis=0) > len(signs) / 2].astype(np.float32)
    rows -= rows.mean(axis=0)
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None] + 1e-9
    return rows


def alike(
    sketches: Sequence[str], people: Sequence[str], least: float
) -> tuple[dict[tuple[int, int], float], float, float] | None:
    """The pairs of scans of two ids that look like one brain, the limit for that, and the highest likeness of any."""
    rows, person = _departures(sketches), np.unique(people, return_inverse=True)[1]
    if person.max() < 3 or rows.shape[1] < _FEWEST_VOXELS:
        return None
    sample = np.unique(np.linspace(0, len(rows) - 1, _ROWS_AT_ONCE).astype(int))
    usual = (rows[sample] @ rows[sample].T)[person[sample, None] != person[sample]]
    spread = 1.4826 * np.median(np.abs(usual - np.median(usual)))
    deviations = -NormalDist().inv_cdf(_FALSE_ALARMS / (len(rows) ** 2 / 2))
    limit = max(least, float(np.median(usual) + deviations * spread))
    pairs: dict[tuple[int, int], float] = {}
    highest = -1.0
    for start, stop in pairwise([*range(0, len(rows), _ROWS_AT_ONCE), len(rows)]):
        likeness = rows[start:stop] @ rows[:stop].T
        likeness[person[start:stop, None] == person[:stop]] = -1
        highest = max(highest, float(likeness.max()))
        # A scan's closest few are enough to join its visits, and keep a cohort of copies from filling the memory.
        for row in np.flatnonzero(likeness.max(axis=1) > limit):
            closest = [other for other in np.argsort(-likeness[row])[:20] if likeness[row, other] > limit]
            pairs |= {(start + int(row), int(other)): float(likeness[row, other]) for other in closest}
    return pairs, limit, highest


def one_brain_two_ids(
    sketches: Mapping[str, str], people: Sequence[str], twins: str, registered: bool
) -> tuple[list[str], list[str], list[str]]:
    """The problem, if ids share a brain; a sentence on what was compared; and a note if twins were let through."""
    least = LEAST_LIKENESS if registered else LEAST_UNREGISTERED
    if not sketches or not (compared := alike(list(sketches.values()), people, least)):
        return [], [], []
    pairs, limit, highest = compared
    family = {names.person_key(twin): n for n, ids in enumerate(twins.split(",")) for twin in ids.split("+")}
    own = [family.get(key, key) for key in map(names.person_key, people)]
    unexplained = [(a, b) for a, b in pairs if own[a] != own[b] and twins != "all"]
    decision = (
        f"The brains of different ids were compared, to find duplicates. The closest two have a likeness of "
        f"{highest:.2f}, and above {limit:.2f} they count as one person."
    )
    if limit > _RESCAN_LIKENESS:
        decision += " Their likeness varies so widely that a second visit could be missed, so check the ids yourself."
    if not unexplained:
        note = "Some people with very similar brains were declared twins, and can be on both sides of a split."
        return [], [decision], [note] * bool(pairs)
    links = sparse.coo_array((np.ones(len(unexplained)), np.transpose(unexplained)), shape=(len(people),) * 2)
    brain = sparse.csgraph.connected_components(links, directed=False)[1]
    repeated = np.flatnonzero(np.bincount(brain) > 1)
    sets = [list(dict.fromkeys(people[int(row)] for row in np.flatnonzero(brain == one)))[:10] for one in repeated]
    first, second = sorted(unexplained[0])
    files, more = list(sketches), f"; and {len(sets) - _EXAMPLES} more" * (len(sets) > _EXAMPLES)
    problem = (
        f"{files[second]}: the same anatomy as {files[first]} (likeness {pairs[unexplained[0]]:.2f}, where different "
        f"people stay below {limit:.2f}), so one brain could be both trained and tested on. These ids share a brain: "
        f"{'; '.join(' and '.join(ids) for ids in sets[:_EXAMPLES])}{more}. If they are visits of one person, give "
        "them one id in the table, or say which part of an id is the person, as in `-p person_pattern 'P\\d+'`. "
        f"If they are twins, leave one out, or say `-p twins {'+'.join(sets[0])}`, with commas between families."
    )
    return [problem], [decision], []
