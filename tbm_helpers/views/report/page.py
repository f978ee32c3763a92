"""`report.html`: one file that opens offline, and that holds nothing about any one person."""

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.errors import InputError
from tbm_helpers.storage import atomic, unescape
from tbm_helpers.views.report.references import references_in


def write_report(
    path: Path,
    cohort: Cohort,
    abstract: Mapping[str, str],
    sections: Mapping[str, Mapping[str, str]],
    methods: Mapping[str, str],
    missing: Sequence[str],
) -> None:
    """Write a run's report. `abstract` and `methods` have a paragraph for each heading.

    Each section has a caption for each of its figures, viewers and tables, by the file's name from the report's folder.
    The works that the paragraphs cite are listed in full.
    """
    shown = {}
    for title, captions in sections.items():
        items = [_item(path.parent, name) | {"caption": caption} for name, caption in captions.items()]
        shown[title] = [item for item in items if "table" not in item or len(item["table"])]
    page = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True).get_template("page.html")
    about = {
        "name": "/".join(path.parts[-3:-1]) if path.parent.name == "lab" else path.parent.name,
        "date": date.today(),
        "references": references_in(*abstract.values(), *methods.values()),
    }
    text = page.render(cohort=cohort, abstract=abstract, sections=shown, methods=methods, missing=missing, **about)
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def _item(folder: Path, name: str) -> dict[str, Any]:
    if "private" in Path(name).parts or not name.startswith(("figures/", "tables/")):
        raise InputError(f"{name} may show single people, so it can't go in the report. Take it out of `sections`.")
    if name.endswith(".png"):
        return {"picture": b64encode((folder / name).read_bytes()).decode()}
    if name.endswith(".html"):  # nilearn's pages link to an icon on the web
        return {"viewer": re.sub(r"<link [^>]*>", "", (folder / name).read_text("utf-8"))}
    return {"table": unescape(pd.read_csv(folder / name, dtype=str, keep_default_na=False)).drop(columns="data")}
