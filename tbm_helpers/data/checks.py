"""What must hold across a cohort's files, and what is worth a second look."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from tbm_helpers.data.files.scales import to_log
from tbm_helpers.data.files.survey import Survey
from tbm_helpers.data.grid import Grid, Space

MIN_GROUP = 5
ADNI_SHAPE = (220, 220, 220)
# The paper's last axial slice is index 114.
_ADNI_LEAST = 115
_SAME_PLACE_MM = 0.02
_OUTLYING_SDS = 5
_AGE_GAP_YEARS = 5
_MOST_LABELS = 40


def describe_grid(grid: Grid) -> str:
    return f"{' x '.join(map(str, grid.shape))} voxels of {' x '.join(f'{mm:.3g}' for mm in grid.voxel_mm)} mm"


def surveyed_grid(survey: Survey, space: Space = "unknown") -> Grid:
    return Grid((survey.shape[0], survey.shape[1], survey.shape[2]), np.array(survey.affine), space)


def same_grid(one: Grid, other: Grid) -> bool:
    corners = np.array([[0, 0, 0, 1], *np.c_[np.diag(one.shape), np.ones(3)]]).T
    return one.shape == other.shape and np.abs((one.affine - other.affine) @ corners).max() < _SAME_PLACE_MM


def overlaps(one: Grid, other: Grid) -> bool:
    """Whether the middle of `other` lies within `one`."""
    middle = np.linalg.solve(one.affine, other.affine @ [*((np.array(other.shape) - 1) / 2), 1])[:3]
    return bool(((middle > 0) & (middle < np.array(one.shape) - 1)).all())


def shared_grid(surveys: Mapping[str, Survey]) -> tuple[Grid, list[str]]:
    """The grid that most maps have, and a message for each map that has another."""
    grids = {source: surveyed_grid(survey) for source, survey in surveys.items()}
    rounded = {source: (grid.shape, *grid.affine.round(1).ravel()) for source, grid in grids.items()}
    usual = Counter(rounded.values()).most_common(1)[0][0]
    grid = next(grids[source] for source in grids if rounded[source] == usual)
    problems = []
    for source, other in grids.items():
        if not same_grid(grid, other):
            same_size = describe_grid(other) == describe_grid(grid)
            cause = "lies elsewhere in space than" if same_size else f"has {describe_grid(other)}, unlike"
            problems.append(
                f"{source}: mixed grids: it {cause} the others ({describe_grid(grid)}). "
                "All maps must be made on one template: make it again, or remove it."
            )
    return grid, problems


def mixed_templates(surveys: Mapping[str, Survey]) -> list[str]:
    """A study template keeps ICBM152's grid, so only the mark in a map's header shows which one it was made on."""
    usual = Counter(survey.template for survey in surveys.values()).most_common(1)[0][0]
    example = next(source for source, survey in surveys.items() if survey.template == usual)
    return [
        f"{source}: not marked with the same template as {example}, and a classifier could mistake the difference for "
        "disease. Give all the T1 scans to one `tbm jacobian` command, and use its maps as it writes them."
        for source, survey in surveys.items()
        if survey.template != usual
    ]


def mixed_orientation(surveys: Mapping[str, Survey]) -> list[str]:
    silent = [source for source, survey in surveys.items() if not survey.oriented]
    return [
        f"{source}: its header gives no orientation, while others do, so it may be mirrored. Export it as they were."
        for source in silent * (len(silent) < len(surveys))
    ]


def infer_space(grid: Grid, surveys: Mapping[str, Survey]) -> Space:
    """ADNI's grid by its size or its file names; MNI only if every map says so and the grid lies at MNI's brain."""
    millimetre = np.allclose(grid.voxel_mm, 1, atol=0.01)
    named_adni = all("tbm_jacobian_maps" in source.lower() for source in surveys)
    if named_adni:
        return "adni" if millimetre and min(grid.shape) >= _ADNI_LEAST else "unknown"
    claimed = all(
        survey.claims_mni or (survey.oriented and "_space-MNI152" in source) for source, survey in surveys.items()
    )
    across = [grid.positions_mm(axis).mean() for axis in (0, 1)]
    if claimed and np.hypot(across[0], across[1] + 18) < 25:
        return "mni"
    return "adni" if millimetre and grid.shape == ADNI_SHAPE else "unknown"


def identical_volumes(scans: pd.DataFrame, surveys: Mapping[str, Survey]) -> tuple[list[str], list[str]]:
    """Messages for one volume under two people, and the sources that only repeat the same person's."""
    copies = defaultdict(list)
    for source, person in zip(scans.path, scans.participant_id, strict=True):
        if source in surveys:
            copies[surveys[source].hash].append((source, person))
    problems, repeats = [], []
    for (first, owner), *others in copies.values():
        repeats += [source for source, person in others if person == owner]
        problems += [
            f"{source}: identical to {first}, but under another id ({person} and {owner}), so one brain could be "
            "both trained and tested on. Remove the wrong one."
            for source, person in others
            if person != owner and source != first
        ]
    return problems, repeats


def label_images(surveys: Mapping[str, Survey]) -> list[str]:
    return [
        f"{source}: it holds only {survey.levels} different values, so it is a label image or a mask and not a T1 "
        "scan. Remove it, or pick the scans with `-p prefer TEXT`."
        for source, survey in surveys.items()
        if survey.levels <= _MOST_LABELS and survey.coverage
    ]


def small_groups(groups: Mapping[str, int], where: str, wanted: Sequence[str] = ()) -> list[str]:
    if empty := [group for group in wanted if group not in groups]:
        return [f"{where}: nobody is in the group {empty[0]}. Check `-p groups`, and `-p diagnosis_column` too."]
    if len(groups) < 2:
        found = f"only {next(iter(groups))}" if groups else "no scan with a diagnosis"
        return [f"{where}: {found}. At least two groups are needed: see what is left out, and the labels."]
    return [
        f"{where}: the {group} group, with {count}, is too small to split into training, validation and test people. "
        f"It needs {MIN_GROUP}: add people, or leave it out "
        + ("of `-p groups`." if wanted else f'with `-p diagnosis_codes "{group}=skip"`.')
        for group, count in groups.items()
        if count < MIN_GROUP
    ]


def map_statistics(scans: pd.DataFrame, surveys: Mapping[str, Survey], scale: str | None) -> pd.DataFrame:
    """A row per scan: the `median` and interquartile `spread` of its log values, its `coverage`, and `outlying`."""
    sound = scans[scans.path.isin(list(surveys))]
    if scale is None or scale == "t1" or sound.empty:
        return pd.DataFrame(columns=["scan", "diagnosis", "median", "spread", "coverage", "outlying"])
    quartiles = to_log(np.float32([surveys[source].percentiles[1:4] for source in sound.path]), scale, None)  # type: ignore[arg-type]
    table = sound[["scan", "diagnosis"]].assign(
        median=quartiles[:, 1].astype(float),
        spread=(quartiles[:, 2] - quartiles[:, 0]).astype(float),
        coverage=[surveys[source].coverage for source in sound.path],
    )
    measures = table[["median", "spread", "coverage"]]
    # Maps that share a mask have next to no spread in coverage, which would make any difference look large.
    floors = pd.Series([0.05 * table.spread.median(), 0.05 * table.spread.median(), 0.02 * table.coverage.median()])
    return table.assign(outlying=outlying(measures, measures, floors.to_numpy()))


def outlying(measures: pd.DataFrame, usual: pd.DataFrame, floors: np.ndarray) -> list[str]:
    """For each row, the measures on which it is far from `usual`, in robust SDs of at least `floors`."""
    deviation = np.maximum(1.4826 * (usual - usual.median()).abs().median(), floors)
    unusual = (measures - usual.median()).abs() > _OUTLYING_SDS * deviation
    return [", ".join(measures.columns[row]) for row in unusual.to_numpy()]


def age_gap(people: pd.DataFrame) -> list[str]:
    means = people.groupby("diagnosis", observed=True).age.mean().dropna()
    if means.empty or means.max() - means.min() < _AGE_GAP_YEARS:
        return []
    return [
        f"The {means.idxmax()} group is {means.max() - means.min():.0f} years older on average than the "
        f"{means.idxmin()} group, so a classifier can score by age alone."
    ]
