"""The sentences of a methods paragraph that describe a cohort and the software. Notebooks add what they did."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from tbm_helpers.data.checks import describe_grid
from tbm_helpers.data.cohort import Cohort
from tbm_helpers.storage import read_json


def listed(items: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def describe_cohort(cohort: Cohort) -> str:
    """Sentences on a cohort's people, maps and registration, for a methods section."""
    sizes = listed([f"{(cohort.people.diagnosis == group).sum()} {group}" for group in cohort.groups])
    kind = {"grey_matter": "modulated grey-matter", "tissue": "tissue-weighted Jacobian"}.get(
        cohort.scale, "log-Jacobian"
    )
    sentences = [
        f"We analysed {len(cohort.scans)} {'simulated ' * cohort.simulated}{kind} maps of {len(cohort.people)} people "
        f"({sizes}), on a grid of {describe_grid(cohort.grid).replace(' x ', ' × ')}."
    ]
    described = Path(cohort.references.get("target", "")).parent / "template.json"
    if "target" in cohort.references and described.is_file():
        sentences.append(
            "Each T1 scan was bias-field corrected, skull-stripped where needed, and registered to the template "
            f"({read_json(described)['name']}) by an affine and then a non-linear transformation without folds. The "
            "Jacobian is that of the non-linear part, so it is relative to the brain's overall size."
        )
    elif not cohort.simulated:
        sentences.append("The maps had been registered beforehand, with other software.")
    if members := cohort.people.in_template.sum():
        sentences.append(f"The {members} people who were averaged into the template were never in a test set.")
    if cohort.atlas:
        sentences.append("Regions are those of the CerebrA atlas (Manera et al. 2020).")
    return " ".join([*sentences, *cohort.notes])


def describe_software(*packages: str) -> str:
    """A sentence with the installed version of this package and of these others."""
    return f"The analyses used {listed([f'{name} {version(name)}' for name in ('tbm-helpers', *packages)])}."
