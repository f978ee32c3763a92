"""What file names and ids say: who the person is, and what kind of image it is."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

from tbm_helpers.data.files.headers import FOREIGN, READABLE
from tbm_helpers.data.labels.visits import visit_in, without_visit
from tbm_helpers.data.sources.conventions import study_id

Key = tuple[str, ...]

_BIDS = re.compile(r"(?<![a-z0-9])sub-([a-z0-9]+)", re.IGNORECASE)
_MAP_WORD = re.compile(r"(?:log[_\-]?)?jacobian", re.IGNORECASE)
_ROLES = {
    "rate": r"^s?w?jd_",
    "companion": r"(mask|labels?|seg\d*|xfm|[_\-.]field|coef|dbm|[\d_\-.](inverse)?warp(ed)?)$|(^|_)mask_",
    "jacobian": r"jacobian|(^|[_\-.])(log)?(jac|jacdet|jdet|jout|tbm)([_\-.]|$)|^s?w?j_",
    "grey_matter": r"^s?m0?wr?[cp]1",
    "tissue": r"^s?m0?wr?[cp][2-6]|(^|_)template$",
    "contrast": r"(^|[_\-.])(t2(star)?w?|flair|pdw|swi|bold|dwi|asl|pet|t1map|magnitude\d?|phasediff)$",
    "t1": r"(^|[_\-.])(?<!space-)m?t1w?([_\-.]|$)|mp-?rage|_mpr|spgr|^(aligned_|slice_)?(norm|orig)$",
}
_AROUND_THE_ID = re.compile(
    r"^(s?w?(j|jac)_)?((s?m0?w|w?r|w)[cp][1-6])?|(?i:[_\-.]?((log[_\-]?)?jacobian|(?<![a-z])(t1w?|jac|tbm|template))$)"
)


def stem(name: str) -> str:
    return FOREIGN.sub("", READABLE.sub("", re.split(r"[/\\]", name)[-1]))


@lru_cache(maxsize=1 << 16)
def role(name: str) -> str | None:
    """rate (SPM's jd_), companion (a mask, labels or a warp), jacobian, grey_matter, tissue, contrast or t1."""
    base = stem(name)
    return next((role for role, pattern in _ROLES.items() if re.search(pattern, base, re.IGNORECASE)), None)


def key(text: str) -> Key:
    """An id as its words. Case and the kind of separator don't count; every digit does, so 007 is not 7."""
    return tuple(re.findall(r"[^\W_]+", _MAP_WORD.sub(r"_\g<0>", unicodedata.normalize("NFKC", text)).casefold()))


@lru_cache(maxsize=1 << 16)
def person_key(person: str) -> Key:
    """The same for every spelling of one id: sub-01 and sub01, or P_01 and p01."""
    return _runs(key(person))


def _runs(words: Key) -> Key:
    runs = tuple(re.findall(r"\d+|[^\d ]+", " ".join(words)))
    return runs[1:] if len(runs) > 1 and runs[0] == "sub" else runs


def person_of(identifier: str, pattern: str | None = None) -> str:
    """An id without its visit: P01_m06 is P01. The user's `pattern` decides for the ids that it is found in."""
    if pattern and (found := re.search(pattern, identifier)) and found.group():
        return found.group()
    return study_id(identifier) or without_visit(identifier) or identifier


def visit_of(identifier: str, person: str) -> str:
    """What an id says beyond who the person is."""
    if person == identifier:
        return ""
    if person == person_of(identifier):
        return visit_in(identifier)
    return identifier.replace(person, "", 1).strip("_- ")


def id_in_name(name: str) -> str:
    """The id of a file that no table describes. `name` starts below the folder of its diagnosis."""
    if known := study_id(name):
        return known
    if bids := _BIDS.search(name):
        return bids.group()
    first = next((folder for folder in name.split("/")[:-1] if without_visit(folder)), stem(name))
    return _AROUND_THE_ID.sub("", first.removesuffix(".zip")) or first


def person_in_name(name: str) -> str:
    return person_of(id_in_name(name))


def families(people: Collection[str]) -> dict[str, list[str]]:
    """Ids that look like visits, by the part that they share: P01_1 and P01_2, P02_1 and P02_2, and so on.

    A study has more people than visits, whereas it has fewer sites or groups than people in each.
    """
    by_head = defaultdict(list)
    for person in people:
        if parts := re.fullmatch(r"(.*\d[^\W_]*)[\W_]+(?:(?!\d{3})[^\W_]+|20\d\d)|(.*\d)[a-zA-Z]\d?", person):
            by_head[parts[1] or parts[2]].append(person)
    # The first visit often has no mark at all.
    found = {head: [head] * (head in people) + members for head, members in by_head.items()}
    repeated = {head: members for head, members in found.items() if len(members) > 1}
    return repeated if max(map(len, repeated.values()), default=0) <= max(3, len(found)) else {}


def pattern_for(heads: Iterable[str]) -> str:
    r"""A `person_pattern` that finds these ids, such as P\d+ for P01 and P02."""
    forms = {re.sub(r"\d+", r"\\d+", re.sub(r"[^\w-]", ".", head)) for head in heads}
    return "|".join(sorted(forms, key=lambda form: (-len(form), form))[:10])


def natural(text: str) -> list[str]:
    """A sort key that puts 2 before 10."""
    return [*(part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", text.casefold())), text]


class Finder:
    """Finds which of some ids (as `person_key` gives them) a file's name holds, as whole words."""

    def __init__(self, keys: Iterable[Key]) -> None:
        self._keys = set(keys)
        self._longest = max(map(len, self._keys), default=0) + 1

    def find(self, name: str) -> list[Key]:
        """The ids in the file's own name, or else in its nearest folder that holds one. More than one is ambiguous."""
        for part in (stem(name), *reversed(name.split("/")[:-1])) if self._keys else ():
            words = key(part)
            spans = {
                (start, stop): found
                for start in range(len(words))
                for stop in range(start + 1, min(start + self._longest, len(words)) + 1)
                if (found := _runs(words[start:stop])) in self._keys
            }
            widest = [a for a in spans if not any(b != a and b[0] <= a[0] and a[1] <= b[1] for b in spans)]
            if widest:
                return sorted({spans[span] for span in widest})
        return []

    def find_person(self, name: str) -> list[Key]:
        """As `find`, but the 2 of ses-2 names nobody, and sub-1 names only 1."""
        if known := study_id(name):
            return [words for words in [person_key(known)] if words in self._keys]
        found = self.find(without_visit(name))
        if bids := _BIDS.findall(_MAP_WORD.sub("_", name)):
            label = person_key(bids[-1])
            return [words for words in found if words[: len(label)] == label] or [label] * (label in self._keys)
        # In study1/M01/scan.nii, what looks like a month is the id.
        return found or [words for words in self.find(name) if not words[0].isdigit()]
