"""The codes that studies use for CN, MCI and AD."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from tbm_helpers.data.labels.tables import number
from tbm_helpers.reading import Reading, parse_codes

CDR_NOTE = "CDR 0.5 (very mild impairment) stands in for MCI, which is not the same as ADNI's MCI."
SMC_NOTE = "People with subjective memory concern (SMC) count as CN."

_WORDS = {
    "CN": "cn, nc, nl, hc, cu, smc, control, controls, normal, healthy, healthy control, normal control, "
    "cognitively normal, nondemented, non demented",
    "MCI": "mci, emci, lmci, smci, pmci, amci, mild cognitive impairment",
    "AD": "ad, dementia, demented, alzheimer, alzheimers, alzheimer disease, alzheimers disease",
}
WORDS = {word: group for group, words in _WORDS.items() for word in words.split(", ")}
_NO_GROUP = {
    "patient": "'Patient' is not a diagnosis",
    "converted": "'Converted' does not say what the diagnosis was at this visit",
    "-4": "no diagnosis",
    "-1": "no diagnosis",
    "": "no diagnosis",
}
_NUMBERS = {
    "CDR": {"0": "CN", "0.5": "MCI", "1": "AD", "2": "AD", "3": "AD"},
    "DXSUM": {"1": "CN", "2": "MCI", "3": "AD"},
    "DXCHANGE": {code: group for group, codes in {"CN": "179", "MCI": "248", "AD": "356"}.items() for code in codes},
}


@dataclass(frozen=True)
class Diagnosis:
    code: str  # as written
    group: str | None = None
    reason: str = ""  # why a known code gives no group; empty for an unknown code
    note: str = ""
    system: str = ""  # whose numbering gave the group: CDR, DXSUM or DXCHANGE


def plain_code(code: str) -> str:
    """A code without case or punctuation, and a number in its shortest form: "0,50" is 0.5."""
    code = unicodedata.normalize("NFKC", code)
    if (value := number(code)) is not None:
        return f"{value:.12g}"
    return " ".join(re.findall(r"[^\W_]+", re.sub("['’]", "", code.casefold()))) or code


def exact_code(code: str) -> str:
    """As `plain_code`, but with its signs: A+ is not A-."""
    return plain_code(code) + "".join(re.findall(r"[+-](?![^\W_])", code))


def diagnose(code: str, system: str, reading: Reading) -> Diagnosis:
    """`system` says what numbers mean: CDR, DXSUM or DXCHANGE. The user's own codes and groups come first."""
    plain, groups = plain_code(code), {exact_code(name): name for name in reading.group_names}
    own = {exact_code(text): group for text, group in parse_codes(reading.diagnosis_codes, reading.group_names).items()}
    usual = _NUMBERS.get(system, {}).get(plain) or WORDS.get(plain)
    named = groups.get(exact_code(code)) or groups.get(exact_code(f"{system} {plain}"))
    # MCI=skip also skips LMCI and CDR 0.5.
    group = own.get(exact_code(code)) or named or own.get(plain_code(usual or plain)) or usual
    if group == "SKIP":
        return Diagnosis(code, reason=f"{code!r} is skipped by diagnosis_codes")
    if groups:
        group = groups.get(exact_code(group or ""))
        if group is None and _NO_GROUP.get(plain) != "no diagnosis":
            return Diagnosis(code, reason=f"{code!r} is none of the groups")
    if group is None:
        return Diagnosis(code, reason=_NO_GROUP.get(plain, ""))
    note = CDR_NOTE if (plain, group) == ("0.5", "MCI") else SMC_NOTE if (plain, group) == ("smc", "CN") else ""
    return Diagnosis(code, group, note=note, system=system * (plain in _NUMBERS.get(system, {}) and group == usual))


def describe_codes(diagnoses: Iterable[Diagnosis]) -> tuple[list[str], list[str]]:
    """A sentence on how the codes became groups, and a warning if kinds of MCI were merged."""
    grouped = [diagnosis for diagnosis in diagnoses if diagnosis.group]
    spelling = {exact_code(diagnosis.code): diagnosis.code for diagnosis in reversed(grouped)}
    counts = Counter((found.system, spelling[exact_code(found.code)], found.group) for found in grouped)
    meanings = [f"{system} {code} is {group} ({n})".strip() for (system, code, group), n in sorted(counts.items())]
    decisions = [f"Diagnoses, with their scans: {'; '.join(meanings)}."] if any(a != b for _, a, b in counts) else []
    kinds = sorted({code for _, code, group in counts if group == "MCI" and re.fullmatch(".mci", plain_code(code))})
    if len(kinds) < 2:
        return decisions, []
    apart = f"`-p groups {','.join(kinds)}`, with the mildest first"
    return decisions, [f"{' and '.join(kinds)} are merged into one group, MCI. To compare them, say {apart}."]
