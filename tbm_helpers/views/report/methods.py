"""A methods paragraph, written from a run's settings and cohort."""

from collections.abc import Collection, Mapping

from tbm_helpers import __version__
from tbm_helpers.data.checks import describe_grid
from tbm_helpers.data.cohort import Cohort
from tbm_helpers.learning.slices import SliceSet
from tbm_helpers.morphometry.statistics.inference import ALPHA
from tbm_helpers.settings import Settings


def methods(
    cohort: Cohort, axial: SliceSet, settings: Settings, packages: Mapping[str, str], ran: Collection[str] = ()
) -> str:
    """`ran` has the numbers of the later notebooks whose results are reported."""
    sizes = ", ".join(f"{(cohort.people.diagnosis == group).sum()} {group}" for group in cohort.groups)
    kind = "Jacobian maps" if cohort.kind == "jacobian" else "modulated grey-matter maps"
    sentences = [
        f"We analysed {len(cohort.scans)} {'simulated ' * cohort.simulated}{kind} of {len(cohort.people)} people "
        f"({sizes}), on a grid of {describe_grid(cohort.grid)}."
    ]
    if "target" in cohort.references:
        sentences.append(
            "The maps were made from T1 scans with greedy, and hold the non-linear part of the deformation."
        )
    if members := cohort.people.in_template.sum():
        sentences.append(f"The {members} people who were averaged into the template were never tested.")
    if settings.paper_sizes:
        sentences.append(f"Each model took at most the paper's numbers of people: {len(axial.scans)} for axial slices.")
    scale = (
        "Slices were put on one fixed scale" if settings.pixels == "fixed" else "Each slice was scaled to its own range"
    )
    protocol = (
        f"{settings.folds}-fold cross-validation"
        if settings.folds > 1
        else f"one split with {settings.test_fraction:.0%} for testing"
    )
    optimizer = "Adam" if settings.optimizer == "adam" else "SGD with momentum 0.9"
    versions = {name.lower(): version for name, version in packages.items()}
    software = ", ".join(f"{name} {versions[name]}" for name in ("keras", "tensorflow", "nilearn") if name in versions)
    later = {
        "09": "Groups were compared at 4 mm voxels and by region, adjusting for age and sex where known, with "
        f"family-wise error held at {ALPHA:.0%} by the largest |t| in {settings.permutations} permutations.",
        "10": "Further models used the same folds, with the training settings given in notebook 10. The recommended "
        "one is a ridge regression of severity on voxels, chosen and calibrated by cross-validation within each "
        f"training set, and was also scored over {settings.repeats} repeat(s) of five folds.",
        "11": "Model 2's Grad-CAM and occlusion maps were compared with those of a network with random weights.",
    }
    sentences += [
        f"Model 1 took the middle slice on each axis. Models 2 and 3 took {axial.recipe.note}",
        f"{scale} and resized to {settings.image_size} × {settings.image_size} × {settings.channels}.",
        f"Models 1 to 3 were trained from random weights for {settings.epochs} epochs with {optimizer} (peak rate "
        f"{settings.learning_rate:g}, cosine decay, batches of {settings.batch_size}"
        f"{', groups weighed equally' * settings.class_weights}), keeping the epoch with the best mean of accuracy "
        f"and balanced accuracy on a validation set of {settings.validation_fraction:.0%} of those not tested.",
        f"Results come from {protocol}, by person, stratified by diagnosis and balanced for age and sex where known "
        f"(seed {settings.seed}). One split by slice, in which a person can be on both sides, is shown for comparison.",
        f"Intervals are 95% Bayesian bootstrap intervals over people ({settings.bootstraps} resamples).",
        *(sentence for number, sentence in later.items() if number in ran),
        f"Software: tbm-helpers {__version__}, {software}.",
    ]
    return " ".join([*sentences, *cohort.notes])
