"""The sentences of a methods paragraph that describe a cohort and the software. Notebooks add what they did."""

from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from tbm_helpers.data.checks import describe_grid
from tbm_helpers.data.cohort import Cohort
from tbm_helpers.storage import read_json

STUDIES = {
    "ADNI": "the Alzheimer's Disease Neuroimaging Initiative (ADNI)",
    "OASIS-1": "the cross-sectional Open Access Series of Imaging Studies (OASIS-1; Marcus et al. 2007)",
    "OASIS-2": "the longitudinal Open Access Series of Imaging Studies (OASIS-2; Marcus et al. 2010)",
}
ICBM152 = "the ICBM152 2009a template (Fonov et al. 2011)"
TEMPLATES = {"ICBM152": ICBM152, "a study template": "a study-specific template, which was averaged from controls"}
SOFTWARE = {
    "keras": "Chollet et al. 2015",
    "nilearn": "Abraham et al. 2014",
    "scikit-learn": "Pedregosa et al. 2011",
    "tensorflow": "Abadi et al. 2016",
}


def listed(items: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def describe_cohort(cohort: Cohort) -> str:
    """Sentences on a cohort's people, maps and registration, for a methods section."""
    people = cohort.people
    sizes = listed([f"{(people.diagnosis == group).sum()} {group}" for group in cohort.groups])
    kinds = {"grey_matter": "modulated grey-matter", "tissue": "tissue-weighted Jacobian"}
    study = STUDIES.get(cohort.origin.split()[0])
    sentences = [
        f"We analysed {len(cohort.scans)} {'simulated ' * cohort.simulated}{kinds.get(cohort.scale, 'log-Jacobian')} "
        f"maps of {len(people)} subjects ({sizes}){f' from {study}' if study else ''}, on a grid of "
        f"{describe_grid(cohort.grid).replace(' x ', ' × ')}.",
        _how_made(cohort),
    ]
    if members := people.in_template.sum():
        sentences.append(f"The {members} subjects who contributed to the template were excluded from every test set.")
    if cohort.atlas:
        sentences.append("Regions were defined by the CerebrA atlas (Manera et al. 2020).")
    limits = [note.replace("; see qc.html", "") for note in cohort.notes]  # a paper's reader has no such file
    return " ".join([*sentences, *limits])


def _how_made(cohort: Cohort) -> str:
    if cohort.simulated:
        return (
            f"Each map was generated on {ICBM152} as a smooth random field of local volumes, to which regional "
            "effects of disease were added; the hippocampal effect sizes were those of Shi et al. (2009)."
        )
    described = Path(cohort.references.get("target", "")).parent / "template.json"
    if "target" not in cohort.references or not described.is_file():
        return "The maps had been computed beforehand, and were analysed without further registration."
    template = TEMPLATES.get(read_json(described)["name"], "a pre-existing template")
    weighted = " It was multiplied by each voxel's fraction of grey and white matter." * (cohort.scale == "tissue")
    return (
        "Each T1-weighted scan was bias-field corrected, skull-stripped where needed, and registered to "
        f"{template}, first by an affine transformation and then by a demons algorithm (Thirion 1998) with local "
        "cross-correlation as the similarity metric. The Jacobian determinant was computed from the non-linear "
        f"deformation alone, so it is relative to overall brain size.{weighted}"
    )


def describe_software(*packages: str) -> str:
    """A sentence with the installed version of this package and of these others, and their citations."""
    named = [
        f"{name} {version(name)}" + (f" ({SOFTWARE[name]})" if name in SOFTWARE else "")
        for name in ("tbm-helpers", *packages)
    ]
    return f"The analyses were run in Python with {listed(named)}."
