"""What file names and ids say: the person, the visit, the date, and what kind of image it is."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from datetime import date

from tbm_helpers.data.files.headers import FOREIGN, READABLE

Key = tuple[str, ...]

_ADNI = re.compile(r"(?<![0-9])(\d{3})_S_(\d{4,5})(?![0-9])|sub-ADNI(\d{3})S(\d{4,5})", re.IGNORECASE)
_OASIS = re.compile(r"OAS([12])_(\d{4})(?![0-9])|sub-OASIS([12])(\d{4})", re.IGNORECASE)
_BIDS = re.compile(r"(?<![a-z0-9])sub-([a-z0-9]+)", re.IGNORECASE)
_VISIT = re.compile(
    r"""(?: [_ -] (?:ses|session|run)-([a-z0-9]+)
          | [_ -] (?:visit|ses|session|tp)[_-]?(\d\d?)
          | [_ -] MR(\d)
          | [_ -] (rescan|retest|bl|baseline)
          | (?<=\d) [_-] (?:scan|rep|v)(\d\d?)  # after a number only: AD_scan12 is a person
        ) (?![a-z0-9])""",
    re.IGNORECASE | re.VERBOSE,
)
_MONTHS = re.compile(r"(?<=[_\-])m\d{2,3}(?![a-z0-9])", re.IGNORECASE)
_MAP_WORD = re.compile(r"(?:log[_\-]?)?jacobian", re.IGNORECASE)
_ROLES = {
    "rate": r"^s?w?jd_",
    "companion": r"(mask|labels?|[_\-.]seg|[ad]seg|probseg|xfm|[_\-.]field|coef|dbm|[\d_\-.](inverse)?warp(ed)?)$",
    "jacobian": r"jacobian|(^|[_\-.])(log)?(jac|jacdet|jdet|jout|tbm)([_\-.]|$)|^s?w?j_",
    "grey_matter": r"^s?m0?wr?[cp]1",
    "tissue": r"^s?m0?wr?[cp][2-6]|(^|_)(t2w?|flair|bold|dwi|pet|template)$",
    "t1": r"(^|[_\-.])t1w?([_\-.]|$)|mp-?rage|_mpr|spgr",
}
_BASELINES = {"sc": -1, "scmri": -1, "screening": -1, "v01": -1, "v02": -1, "bl": 0, "baseline": 0, "init": 0}


def stem(name: str) -> str:
    return FOREIGN.sub("", READABLE.sub("", re.split(r"[/\\]", name)[-1]))


def role(name: str) -> str | None:
    """rate (SPM's jd_), companion (a mask, labels or a warp), jacobian, grey_matter, tissue or t1."""
    base = stem(name)
    return next((role for role, pattern in _ROLES.items() if re.search(pattern, base, re.IGNORECASE)), None)


def key(text: str) -> Key:
    """An id as its words. Case and the kind of separator don't count; every digit does, so 007 is not 7."""
    return tuple(re.findall(r"[^\W_]+", _MAP_WORD.sub(r"_\g<0>", unicodedata.normalize("NFKC", text)).casefold()))


def study_id(text: str) -> str | None:
    """The ADNI or OASIS person that `text` names, in that study's own spelling."""
    for pattern, spelling in ((_ADNI, "{}_S_{}"), (_OASIS, "OAS{}_{}")):
        if found := pattern.search(text):
            return spelling.format(*filter(None, found.groups()))
    return None


def person_of(identifier: str) -> str:
    """An id without its visit: OAS1_0001_MR2 is OAS1_0001, and sub-01_ses-2 is sub-01."""
    return study_id(identifier) or _VISIT.sub("", identifier) or identifier


def person_key(person: str) -> Key:
    words = key(person)
    return words[1:] if len(words) > 1 and words[0] == "sub" else words


def person_in_name(name: str) -> str:
    """The person of a file that no table describes. `name` starts below the folder of its diagnosis."""
    if known := study_id(name):
        return known
    if bids := _BIDS.search(name):
        return bids.group()
    first = name.split("/")[0] if "/" in name else stem(name)
    bare = re.sub(
        r"^s?w?(j|jac)_|[_\-.]?((log[_\-]?)?jacobian|(?<![a-z])(t1w?|jac|tbm))$", "", first, flags=re.IGNORECASE
    )
    return person_of(re.sub(r"[_\-]m\d{2,3}$", "", bare or first))


def visit_in_name(name: str) -> str:
    """Such as "2" for ses-2 or _MR2, and "m12"; empty where the name gives none."""
    for found in _VISIT.finditer("_" + name.replace("/", "_")):
        if not found.group().lower().startswith("run", 1):
            return next(filter(None, found.groups()))
    months = _MONTHS.search(name)
    return months.group() if months else ""


def visit_order(visit: str) -> float | None:
    """A number that sorts visits: screening, baseline, then by month, year or count."""
    text = re.sub(r"^(ses-|4_)", "", visit.strip().casefold())
    if text in _BASELINES:
        return _BASELINES[text]
    if text in ("rescan", "retest"):
        return 2
    number = re.search(r"\d+", text)
    return int(number.group()) * (12 if text.startswith("y") else 1) if number else None


def date_in_name(name: str) -> date | None:
    """The day in the name of ADNI's folder for a scan."""
    if found := re.search(r"(?:^|/)(\d{4}-\d\d-\d\d)_\d\d_\d\d_\d\d", name):
        with suppress(ValueError):
            return date.fromisoformat(found.group(1))
    return None


def image_in_name(name: str) -> str:
    """The digits of ADNI's image id."""
    found = re.findall(r"[_/]I(\d+)(?=[./])", name) if _ADNI.search(name) else []
    return found[-1] if found else ""


def natural(text: str) -> list[str]:
    """A sort key that puts 2 before 10."""
    return [*(part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", text.casefold())), text]


class Finder:
    """Finds which of some ids a file's name holds, as whole words."""

    def __init__(self, keys: Iterable[Key]) -> None:
        self._keys = set(keys)
        self._lengths = sorted({len(words) for words in self._keys if words})

    def find(self, name: str) -> list[Key]:
        """The ids in the file's own name, or else in its nearest folder that holds one. More than one is ambiguous."""
        for part in (stem(name), *reversed(name.split("/")[:-1])):
            words = key(part)
            spans = [
                (start, start + length)
                for length in self._lengths
                for start in range(len(words) - length + 1)
                if words[start : start + length] in self._keys
            ]
            widest = [a for a in spans if not any(b != a and b[0] <= a[0] and a[1] <= b[1] for b in spans)]
            if widest:
                return sorted({words[start:stop] for start, stop in widest})
        return []

    def find_person(self, name: str) -> list[Key]:
        """As `find`, for keys made by `person_key`. The 2 of ses-2 names nobody, and sub-1 names only 1."""
        if known := study_id(name):
            return [words for words in [key(known)] if words in self._keys]
        found = self.find(_VISIT.sub("", re.sub(r"(^|/)ses-[^/]*/", r"\1", name)))
        if bids := _BIDS.findall(_MAP_WORD.sub("_", name)):
            label = key(bids[-1])
            return [words for words in found if words[0] == label[0]] or [label] * (label in self._keys)
        return found
