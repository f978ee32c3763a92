"""A methods paragraph, written from what a run has saved."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from tbm_helpers import __version__
from tbm_helpers.data.checks import describe_grid
from tbm_helpers.data.cohort import Cohort


def methods(
    cohort: Cohort, networks: Mapping[str, dict[str, Any]], others: Iterable[str], packages: Mapping[str, str]
) -> str:
    """`networks` has each one's `Trained.settings`, and `others` the sentences that the notebooks wrote."""
    sizes = ", ".join(f"{(cohort.people.diagnosis == group).sum()} {group}" for group in cohort.groups)
    kinds = {"grey_matter": "modulated grey-matter maps", "tissue": "tissue-weighted Jacobian maps"}
    kind = kinds.get(cohort.scale, "Jacobian maps")
    sentences = [
        f"We analysed {len(cohort.scans)} {'simulated ' * cohort.simulated}{kind} of {len(cohort.people)} people "
        f"({sizes}), on a grid of {describe_grid(cohort.grid)}."
    ]
    if "target" in cohort.references:
        sentences.append(
            "The maps were made from T1 scans by tbm-helpers, and hold the non-linear part of the deformation."
        )
    if members := cohort.people.in_template.sum():
        sentences.append(f"The {members} people who were averaged into the template were never tested.")
    sharing = defaultdict(list)
    for name, settings in networks.items():
        for fact in _facts(**settings):
            sharing[fact].append(name)
    sentences += [f"For {', '.join(names)}, {fact}" for fact, names in sharing.items()]
    versions = {name.lower(): version for name, version in packages.items()}
    software = ", ".join(f"{name} {versions[name]}" for name in ("keras", "tensorflow", "nilearn") if name in versions)
    return " ".join([*sentences, *others, f"Software: tbm-helpers {__version__}, {software}.", *cohort.notes])


def _facts(slices: str, pixels: str, folds: int, learning_rate: float | str, **given: Any) -> list[str]:
    scale = "on one fixed scale" if pixels == "fixed" else "each scaled to its own range"
    protocol = f"{folds}-fold cross-validation" if folds > 1 else "one split"
    options = [f"learning rate {learning_rate}", f"batches of {given['batch_size']}"]
    options += ["warm-up and cosine decay"] * given["cosine_decay"] + ["groups weighed equally"] * given[
        "class_weights"
    ]
    return [
        f"the input was {slices[0].lower()}{slices[1:]} "
        f"This gave {given['inputs']} from {given['people']} people, {scale}.",
        f"results come from {protocol} by person, with {given['people split']} people for training, validation and test"
        f"{' in the first fold' * (folds > 1)} (seed {given['seed']}).",
        f"the network had {given['parameters']:,} parameters.",
        f"training ran for {given['epochs']} epochs with {given['optimizer']} ({', '.join(options)}), and kept the "
        "epoch with the best mean of accuracy and balanced accuracy on the validation set.",
    ]
