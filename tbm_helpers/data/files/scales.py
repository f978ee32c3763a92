"""Telling how a map stores the Jacobian, and bringing every way to the same logarithm."""

import math
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from tbm_helpers.data.files.survey import Survey
from tbm_helpers.data.labels.names import role, stem

SCALES = {
    "plain": "plain Jacobians (1 is no change)",
    "log": "log-Jacobians (0 is no change)",
    "percent": "percent change (0 is no change)",
    "x100": "Jacobians x 100 (100 is no change)",
    "x1000": "Jacobians x 1000 (1000 is no change)",
    "grey_matter": "modulated grey matter, not Jacobians",
    "tissue": "tissue-weighted Jacobians",
    "t1": "T1 intensities, not Jacobians",
}
# These are amounts of tissue, which are used as they are, with no logarithm.
AMOUNTS = ("grey_matter", "tissue")
# J is (value + shift) / unit.
_SHIFT_AND_UNIT = {"plain": (0, 1), "percent": (100, 100), "x100": (0, 100), "x1000": (0, 1000)}
# A folded voxel has no logarithm; it is given the limit.
LOG_LIMIT = math.log(100)


def to_log(values: np.ndarray, scale: str, background: float | None) -> np.ndarray:
    """Turn float32 `values` in place into log J (grey matter stays as it is), with 0 where there is no data."""
    missing = ~np.isfinite(values)
    if background is not None:
        missing |= values == background
    if scale in _SHIFT_AND_UNIT:
        shift, unit = _SHIFT_AND_UNIT[scale]
        values += shift
        values /= unit
        missing |= values == 0
        np.log(np.maximum(values, 1e-6, out=values), out=values)
    if scale not in AMOUNTS:
        np.clip(values, -LOG_LIMIT, LOG_LIMIT, out=values)
    values[missing] = 0
    return values


def fits(survey: Survey, scale: str) -> bool:
    """Whether the values could be on this scale. A brain as a whole is within about twice the template's size."""
    low, lower, median, upper, high = survey.percentiles
    extreme = max(-low, high)
    match scale:
        case "log":
            return abs(median) < 0.6 and extreme < 5
        case "percent":
            return -55 < median < 55 and low >= -110 and low < 1e-3 * extreme
        case "grey_matter":
            return low > -0.1 and high < 5
        case "tissue":
            return low > -0.1 and high < 20
        case "t1":
            return high > 0
    unit = _SHIFT_AND_UNIT[scale][1]
    return 0.45 < median / unit < 2.2 and lower > 0 and survey.negative < 0.05 and upper < 3 * lower


def looks_like_t1(survey: Survey) -> bool:
    """In logs a Jacobian spreads about evenly around its middle, while a T1 has a long dark tail: the fluid.

    The lower tail over the upper was at most 1.7 in real maps, and at least 2.4 in real brain-only scans.
    """
    low, lower, median, upper, high = survey.percentiles
    if survey.negative > 0.05 or median <= 0:
        return False
    darker, brighter = math.log(median / max(low, median * 1e-3)), math.log(high / median)
    return upper > 3 * lower or (darker > 0.5 and darker > 2.1 * brighter)


def guess(source: str, survey: Survey) -> str | None:
    """The one scale that a file's values and name agree on, if there is one."""
    named, low, high = role(source), survey.percentiles[0], survey.percentiles[-1]
    possible = [scale for scale in ("log", *_SHIFT_AND_UNIT) if fits(survey, scale)]
    # Two brains differ by more than 2% somewhere, and by shrinking as well as by growing.
    if "percent" in possible and (max(-low, high) < 2 or high > -10 * low):
        possible.remove("percent")
    if survey.template and stem(source).endswith("_tissue"):
        return "tissue"
    if named == "grey_matter":
        return named
    if looks_like_t1(survey):
        # Grey matter and a T1 scaled to 1 look alike.
        return "t1" if named == "t1" or (named != "jacobian" and high > 5) else None
    if named == "t1":
        return None if possible in (["plain"], ["log"]) else "t1"
    if not possible and named != "jacobian" and survey.negative < 0.05 and high > 5:
        return "t1"
    if possible == ["log"] and survey.negative == 0 and not re.search(r"log[^/\\]*$", source, re.IGNORECASE):
        return None
    return possible[0] if len(possible) == 1 else None


def decide_scale(surveys: Mapping[str, Survey], stated: str) -> tuple[str | None, list[str]]:
    """The scale that the files share (None if it can't be told), and a message for each file that doesn't fit."""
    filled = {source: survey for source, survey in surveys.items() if survey.coverage}
    scale, problems = _decide(filled, stated) if filled else (None, [])
    blank = [source for source in surveys if source not in filled]
    return scale, [
        f"{source}: blank, with only background. Make it again, or remove it." for source in blank
    ] + problems


def _decide(surveys: Mapping[str, Survey], stated: str) -> tuple[str | None, list[str]]:
    scale: str | None = stated
    if stated == "auto":
        guesses = {source: guess(source, survey) for source, survey in surveys.items()}
        scale = Counter(guesses.values()).most_common(1)[0][0]
        if scale is None:
            unclear = next(source for source in surveys if guesses[source] is None)
            return None, [_ask(unclear, surveys[unclear])]
    assert scale is not None
    misfits = [source for source, survey in surveys.items() if not fits(survey, scale)]
    if len(misfits) == len(surveys):
        found = guess(misfits[0], surveys[misfits[0]])
        remedy = f"They look like {SCALES[found]}: pass `-p scale {found}`." if found else "Check `-p scale`."
        return None, [f"{misfits[0]}: {_spread(surveys[misfits[0]])}, which can't be {SCALES[scale]}. {remedy}"]
    if stated == "auto":
        misfits = [
            source for source in surveys if source in misfits or _differs(surveys[source], guesses[source], scale)
        ]
    return scale, [_misfit(source, surveys[source], scale) for source in misfits]


def _differs(survey: Survey, guessed: str | None, scale: str) -> bool:
    if scale == "t1":
        return guessed in ("plain", "log", "percent")
    return guessed not in (None, scale) or (scale in ("x100", "x1000") and looks_like_t1(survey))


def _misfit(source: str, survey: Survey, scale: str) -> str:
    overrule = f" If it is sound, `-p scale {scale}` accepts it." if fits(survey, scale) else ""
    return (
        f"{source}: {_spread(survey)}{_t1_hint(survey, scale)}, while the others hold {SCALES[scale]}. "
        f"Export it as they were, or remove it.{overrule}"
    )


def _t1_hint(survey: Survey, scale: str | None) -> str:
    return ", with the long dark tail of a T1 scan" if scale != "t1" and looks_like_t1(survey) else ""


def _spread(survey: Survey) -> str:
    low, _, median, _, high = survey.percentiles
    return f"its values run from {low:.3g} to {high:.4g} around {median:.4g}"


def _ask(source: str, survey: Survey) -> str:
    options = "; ".join(f"{name} for {meaning}" for name, meaning in SCALES.items() if fits(survey, name))
    return (
        f"{source}: can't tell what the volumes hold: {_spread(survey)}{_t1_hint(survey, None)}. "
        f"Say which with `-p scale NAME`: {options or 'but none fits these values, so check that they are maps'}."
    )
