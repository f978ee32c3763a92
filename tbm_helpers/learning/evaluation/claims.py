"""The paper's claims against what a run measured. Every verdict rests on the split by subject."""

import pandas as pd

from tbm_helpers import paper
from tbm_helpers.learning.evaluation.held_out import predicted_classes
from tbm_helpers.learning.evaluation.metrics import compare, in_words, pick

SUPPORTED, NOT_SUPPORTED, CANT_TELL = "supported", "not supported", "this cohort can't tell"


def verdict(low: float, high: float, above: float = -float("inf"), below: float = float("inf")) -> str:
    """Whether an interval lies inside the range that a claim needs, outside it, or across its edge."""
    if above < low and high < below:
        return SUPPORTED
    return NOT_SUPPORTED if high < above or low > below else CANT_TELL


def judge(predictions: pd.DataFrame, results: pd.DataFrame, temporal: bool, simulated: bool = False) -> pd.DataFrame:
    """A row per claim. `temporal` says whether the axial slices are known to cross the temporal lobe."""
    honest = predictions.query("split == 'subject' and labels == 'true'")
    model1, model2, model3 = (honest[honest.model == name] for name in paper.MODELS)
    medial, axial = pick(results, "model1"), pick(results, "model2")
    kernels, region = compare(model3, model2, level="slice"), compare(model2, model1, level="slice")
    little = paper.SMALL_CHANGE
    two_groups = "it has two groups, and the claim is about three" if len(predicted_classes(model1)) < 3 else ""
    elsewhere = "" if temporal else "its slices are not known to cross the temporal lobe"
    # The region matters if the gain is surely above nothing; it doesn't if the gain is surely little or less.
    matters = SUPPORTED if region.ci_low > 0 else verdict(region.ci_low, region.ci_high, above=little)
    rows = [
        (
            "Medial slices fail",
            f"model 1: {paper.MODELS['model1'].accuracy}",
            _both(results, "model1"),
            _unless(two_groups, verdict(medial.ci_low, medial.ci_high, below=paper.MEDIAL_CEILING)),
        ),
        (
            "Temporal slices pass 93%",
            f"model 2: {paper.MODELS['model2'].accuracy}",
            _both(results, "model2"),
            _unless(two_groups or elsewhere, verdict(axial.ci_low, axial.ci_high, above=paper.AXIAL_FLOOR)),
        ),
        (
            "Small kernels change little",
            f"model 3: {paper.MODELS['model3'].accuracy}",
            f"model 3 minus model 2: {_points(kernels)}",
            verdict(kernels.ci_low, kernels.ci_high, -little, little),
        ),
        (
            "The region matters",
            "temporal slices beat medial ones",
            f"model 2 minus model 1: {_points(region)}",
            _unless(elsewhere, matters),
        ),
    ]
    claims = pd.DataFrame(rows, columns=["claim", "the paper says", "this run measured", "verdict"])
    return claims.assign(verdict=claims.verdict + " (simulated data)") if simulated else claims


def _unless(obstacle: str, found: str) -> str:
    return f"{CANT_TELL}: {obstacle}" if obstacle else found


def _both(results: pd.DataFrame, model: str) -> str:
    leaky = pick(results, model, "slice")
    return (
        f"{in_words(pick(results, model))} by subject; {in_words(leaky)} by slice, "
        f"with {leaky.leaked_subjects} of {leaky.test_subjects} test subjects seen in training"
    )


def _points(gap: pd.Series) -> str:
    low, high = 100 * gap.ci_low, 100 * gap.ci_high
    return f"{100 * gap.difference:+.0f} points of balanced accuracy ({low:+.0f} to {high:+.0f}) by subject"
