"""What the names of public studies and common pipelines say, so that the rest of the reader needs to know none."""

import re

# Each study's id: its forms in a name, and its own spelling.
_IDS = {
    "ADNI": (r"(?<!\d)(\d{3})_S_(\d{4,5})|(?:(?<![a-z\d])|ADNI)(\d{3})(?:S|-S-)(\d{4,5})", "{}_S_{}"),
    "OASIS-1": (r"(?:OAS1_|sub-OASIS1)(\d{4})", "OAS1_{}"),
    "OASIS-2": (r"(?:OAS2_|sub-OASIS2)(\d{4})", "OAS2_{}"),
}
_ID_FORMS = {study: re.compile(rf"(?:{forms})(?!\d)", re.IGNORECASE) for study, (forms, _) in _IDS.items()}

# SPM and CAT12 put a letter before the name for each step: smoothed, modulated, warped, resliced, then the tissue.
SPM_PREFIX = re.compile(r"(?:s\d?)?(?:m0?)?w?m?r?(?:[cp][1-6])?")

# OASIS' Analyze files give no orientation. These axes are the ones that Clinica's converter uses for SUBJ_111.
_STORED_AXES = {r"(_sbj_111|mpr-\d_anon)": "ASL", r"_t88_\w+": "LAS"}

_ALIGNED_IN = {
    "BIDS": r"_space-(?!T1w|orig|native|scanner|individual)[^/]*_T1w\.",
    "OASIS-1": r"_111_t88_",
    "neurite": r"(^|/)(aligned|slice)_(orig|norm)\.",
    "ADNI": r"_Spatially_Normalized",
}
ALIGNED = "|".join(_ALIGNED_IN.values())
# Scans that give way, in this order, if the cohort has any others: mixing them would mix two kinds of measurement.
SECOND_CHOICES = {
    r"(^|/)sourcedata/": "in sourcedata, which is not part of a BIDS dataset",
    ALIGNED: "a T1 scan that is already aligned to a template",
    r"_t88_masked": "the skull-stripped version of a scan",
    r"(^|/)derivatives/": "in derivatives, beside the scans that it was made from",
    r"OAS\d_\d{4}_MR\d_mpr-\d": "a single acquisition, where OASIS also gives their average",
}

# Among versions of one scan, a name that has an earlier mark wins. ADNI's N3 image is the one that Clinica takes.
_BETTER_VERSIONS = ["__N3_Br_", "__Scaled_2_", "__N3", "__B1_Correction", "__GradWarp"]


def study_id(text: str) -> str | None:
    """The ADNI or OASIS person that `text` names, in that study's own spelling."""
    for study, form in _ID_FORMS.items():
        if found := form.search(text):
            return _IDS[study][1].format(*filter(None, found.groups()))
    return None


def study_of(person: str) -> str | None:
    return next((study for study, form in _ID_FORMS.items() if form.fullmatch(person)), None)


def adni_site(person: str) -> str | None:
    return person[:3] if study_of(person) == "ADNI" else None


def adni_number(letter: str, name: str) -> str:
    """The digits of ADNI's image id (I) or series id (S) in a file's name."""
    found = re.findall(rf"[_/]{letter}(\d+)(?=[_./])", name) if _ID_FORMS["ADNI"].search(name) else []
    return found[-1] if found else ""


def stored_axes(name: str) -> str | None:
    """Where the axes of an Analyze file point, if its study says so."""
    forms = _STORED_AXES.items()
    return next((axes for form, axes in forms if re.search(rf"OAS1_\d{{4}}_MR\d[^/\\]*{form}\.", name)), None)


def version_rank(name: str) -> list[bool]:
    """Sorts the versions of one scan, the best first."""
    uncorrected = bool(re.search(r"(^|/)orig\.", name))  # FreeSurfer's, beside its norm
    return [*(not re.search(mark, name) for mark in _BETTER_VERSIONS), uncorrected]
