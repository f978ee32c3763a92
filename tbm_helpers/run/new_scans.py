"""Finding the scans that `tbm predict` is given, and judging whether a model can take each."""

from collections.abc import Iterable
from pathlib import Path

from tbm_helpers.data import checks
from tbm_helpers.data.files.layouts import ARCHIVE, choose_volumes, find_layout, read_description, tissue_map
from tbm_helpers.data.files.scales import AMOUNTS, SCALES, fits, guess, looks_like_t1
from tbm_helpers.data.files.survey import Survey
from tbm_helpers.data.labels import names
from tbm_helpers.errors import InputError
from tbm_helpers.learning.linear.recommended import RecommendedModel
from tbm_helpers.morphometry.registration.template import require_current
from tbm_helpers.reading import Reading

LEAST_COVERAGE = 0.9  # of what the training maps fill


def find_scans(paths: Iterable[str | Path], reading: Reading) -> tuple[dict[str, str], set[str]]:
    """Each volume with the name that the user knows it by, and those that their cohort's folder calls simulated."""
    shown: dict[str, str] = {}
    simulated: set[str] = set()
    for path in (Path(path).expanduser() for path in paths):
        if path.is_dir() or ARCHIVE.search(path.name):
            layout = find_layout(path, None, reading)
            if not (volumes := choose_volumes(layout.volumes)[0]):
                raise InputError(f"{path}: no volumes in it. Give NIfTI, Analyze, MGZ or DICOM files.")
            shown |= {source: str(layout.root / name) for name, source in volumes.items()}
            simulated |= {*volumes.values()} if layout.description.simulated else set()
        elif (role := names.role(path.name)) in ("tissue", "contrast", "companion", "rate"):
            raise InputError(f"{path}: named as a mask, a warp or another kind of image. Give the map or the T1 scan.")
        else:
            source = tissue_map(str(path)) if (reading.measure, role) == ("tissue", "jacobian") else str(path)
            shown[source], described = str(path), path.with_name("cohort.json")
            simulated |= {source} if described.is_file() and read_description(str(described)).simulated else set()
    return shown, simulated


def scale_of(source: str, survey: Survey, reading: Reading, trained_on: str) -> str:
    if reading.scale != "auto":
        return reading.scale
    return guess(source, survey) or (trained_on if trained_on != "plain" or names.role(source) == "jacobian" else "")


def obstacle_to(survey: Survey, scale: str, predictor: RecommendedModel, folder: Path, reading: Reading) -> str | None:
    trained_on = predictor.about["scale"]
    other_template = survey.template != predictor.about.get("template")
    registers = (described := folder / "template" / "template.json").exists()
    if registers and (scale == "t1" or other_template):
        require_current(described.parent)
    if scale == "t1":
        if registers:
            return None
        return (
            "a T1 scan, but this run learnt from maps that were made elsewhere, and ours would not match them. "
            "Make its map as those were made, or train on T1 scans."
        )
    if registers and reading.scale == "auto" and not survey.template and looks_like_t1(survey):
        return "its values could be a T1 scan's or a grey-matter map's. If it is a T1 scan, add `-p scale t1`."
    if not checks.same_grid(grid := checks.surveyed_grid(survey), predictor.grid):
        return (
            f"on another grid ({checks.describe_grid(grid)}) or in another place than the run's maps "
            f"({checks.describe_grid(predictor.grid)}). Make it on the run's template."
        )
    if other_template:
        own = f"Give its T1 scan, or its map from `tbm jacobian --template {described.with_name('template.nii.gz')}`."
        return "not marked with the same template as the run's maps. " + (own if registers else "Make it as they were.")
    if not scale or not survey.coverage or not fits(survey, scale):
        return f"its values don't look like the run's {SCALES[trained_on]}. Check the file, or give its `-p scale`."
    if survey.coverage < LEAST_COVERAGE * predictor.about["coverage"]:
        share = survey.coverage / predictor.about["coverage"]
        return f"it fills only {share:.0%} of the space that the run's maps do. Give a map of the whole of it."
    if scale != trained_on and {scale, trained_on} & {*AMOUNTS}:
        return f"it holds {SCALES[scale]}, while the run learnt from {SCALES[trained_on]}. Use a run on such maps."
    if scale != trained_on and reading.scale == "auto":
        return (
            f"on another scale: it seems to hold {SCALES[scale]}, and the run's maps hold {SCALES[trained_on]}. "
            f"If it was otherwise made as they were, `-p scale {scale}` converts it."
        )
    return None
