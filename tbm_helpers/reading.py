"""The parameters that say how to read a user's files. `Settings` inherits them."""

import re
from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

Scale = Literal["auto", "plain", "log", "percent", "x100", "x1000", "grey_matter", "tissue", "t1"]


GROUPS = ("CN", "MCI", "AD")
MOST_GROUPS = 7  # as many as there are colours that everyone can tell apart


def parse_codes(text: str, groups: Sequence[str] = ()) -> dict[str, str]:
    """Text such as 0=CN,1=AD,FTD=skip as a dict from the lower-case code to its group, or to SKIP."""
    known, codes = {group.casefold(): group for group in (*GROUPS, *groups, "SKIP")}, {}
    for pair in filter(str.strip, text.split(",")):
        code, _, group = (part.strip() for part in pair.rpartition("="))
        if not code or group.casefold() not in known:
            raise ValueError(
                f"write each as CODE=GROUP with {', '.join(groups or GROUPS)} or skip, not {pair.strip()!r}"
            )
        codes[code.casefold()] = known[group.casefold()]
    return codes


def parse_groups(text: str) -> list[str]:
    """Names go into files' names, columns and prose, so they are kept plain."""
    groups = [name.strip() for name in text.split(",")] if text else []
    for name in groups:
        if not re.fullmatch(r"[^\W_][\w .+-]{0,39}(?<!\.)", name) or "_vs_" in name or name.casefold() == "skip":
            raise ValueError(f"{name!r} can't name a group: use letters, digits, spaces and . + - _")
    if len({name.casefold() for name in groups}) < len(groups) or len(groups) == 1 or len(groups) > MOST_GROUPS:
        raise ValueError(f"give 2 to {MOST_GROUPS} different names, with commas between them")
    return groups


class Reading(BaseModel):
    """How to read a cohort's files and its label table. Each field is also a `-p` parameter."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    scale: Scale = Field(
        default="auto", description="What the volumes hold: J, log J, 100(J-1), 100J, 1000J, or no Jacobian"
    )
    measure: Literal["jacobian", "tissue"] = Field(
        default="jacobian",
        description="Learn from the Jacobian, or from the tissue-weighted map that `tbm jacobian` writes beside it",
    )
    space: Literal["auto", "mni", "adni", "unknown"] = Field(
        default="auto", description="The template space of the maps"
    )
    orientation: str = Field(
        default="header",
        description="header, sform, qform, or where the stored axes really point, such as LAS",
    )
    visits: Literal["baseline", "all"] = Field(
        default="baseline", description="One scan a person, or every scan that has their baseline diagnosis"
    )
    prefer: str = Field(
        default="",
        description="Among a person's files, take those named with this text, or without !text; commas join several",
    )
    person_pattern: str | None = Field(
        default=None, description=r"A regular expression for the part of an id that names the person, such as P\d+"
    )
    twins: str = Field(
        default="", description="People whose brains are alike but who are not one person, such as P01+P02,P07+P08"
    )
    min_age: float = Field(default=0, ge=0, description="Leave out younger people; OASIS' own tables never go below 60")
    discs: int = Field(default=12, ge=1, le=12, description="How many of OASIS-1's discs `--data oasis` takes")
    anatomy: str | None = Field(
        default=None, description="The T1 template that the maps were made on, to draw them over"
    )
    groups: str = Field(default="", description="The groups under their own names, mildest first; by default CN,MCI,AD")
    diagnosis_codes: str = Field(default="", description="What other codes mean, such as 0=CN,1=AD,FTD=skip")
    id_column: str | None = Field(default=None, description="The label table's column that names the person")
    diagnosis_column: str | None = Field(default=None, description="The label table's column of diagnoses")
    path_column: str | None = Field(default=None, description="The label table's column of file paths")
    scan_column: str | None = Field(
        default=None, description="The label table's column of ids that the file names hold"
    )
    visit_column: str | None = Field(default=None, description="The label table's column of visits")
    date_column: str | None = Field(default=None, description="The label table's column of the visits' dates")
    age_column: str | None = Field(default=None, description="The label table's column of ages, in years")
    sex_column: str | None = Field(default=None, description="The label table's column of sexes")
    site_column: str | None = Field(default=None, description="The label table's column of sites")
    sheet: str | None = Field(default=None, description="The sheet to read, where a workbook has several tables")

    @property
    def group_names(self) -> list[str]:
        """Empty where the groups are CN, MCI and AD."""
        return parse_groups(self.groups)

    def preferred(self, names: list[str]) -> list[str]:
        """Those of `names` that `prefer` picks; all of them if it picks none."""
        for text in filter(None, map(str.strip, self.prefer.casefold().split(","))):
            avoided = text.startswith("!")
            names = [name for name in names if (text.lstrip("!") in name.casefold()) != avoided] or names
        return names

    @field_validator("orientation")
    @classmethod
    def _known_orientation(cls, value: str) -> str:
        if value.lower() in ("header", "sform", "qform"):
            return value.lower()
        if len(value) == 3 and all(re.search(ends, value.upper()) for ends in ("[LR]", "[AP]", "[SI]")):
            return value.upper()
        raise ValueError("give header, sform, qform, or three letters such as RAS or LPI")

    @field_validator("person_pattern")
    @classmethod
    def _is_expression(cls, value: str | None) -> str | None:
        try:
            re.compile(value or "")
        except re.error as error:
            raise ValueError(f"it is no regular expression ({error})") from error
        return value

    @field_validator("groups", mode="before")
    @classmethod
    def _plain_names(cls, value: str | Sequence[object]) -> str:
        return ",".join(parse_groups(",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)))

    @field_validator("diagnosis_codes")
    @classmethod
    def _known_groups(cls, value: str, info: ValidationInfo) -> str:
        parse_codes(value, parse_groups(info.data.get("groups", "")))
        return value
