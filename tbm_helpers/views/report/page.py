"""`report.html`: one file that opens offline, and that holds nothing about any one person."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.errors import InputError
from tbm_helpers.storage import atomic, unescape


def write_report(
    path: Path,
    cohort: Cohort,
    lead: str,
    sections: Mapping[str, Mapping[str, str]],
    methods: str,
    missing: Sequence[str],
) -> None:
    """Each section has a caption for each of its figures and tables, by the file's name from the report's folder."""
    shown = {
        title: [_item(path.parent, name) | {"caption": caption} for name, caption in captions.items()]
        for title, captions in sections.items()
    }
    page = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True).get_template("page.html")
    with atomic(path) as partial:
        text = page.render(cohort=cohort, lead=lead, sections=shown, methods=methods, missing=missing)
        partial.write_text(text, encoding="utf-8")


def _item(folder: Path, name: str) -> dict[str, Any]:
    if "private" in Path(name).parts or not name.startswith(("figures/", "tables/")):
        raise InputError(f"{name} may show single people, so it can't go in the report. Take it out of `sections`.")
    if name.endswith(".png"):
        return {"picture": b64encode((folder / name).read_bytes()).decode()}
    return {"table": unescape(pd.read_csv(folder / name, dtype=str, keep_default_na=False)).drop(columns="data")}
