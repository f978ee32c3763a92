"""`report.html`: one file that opens offline, and that holds nothing about any one person.

It takes only the tables and figures named here, never whatever lies in the run's folder.
"""

from base64 import b64encode
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.storage import atomic, unescape

# A section's title, its notebook, and the caption of each file that it shows.
SECTIONS = [
    (
        "Does the split change the score?",
        "08",
        {
            "figures/audit.png": "A high score by slice with shuffled diagnoses can only come from recognising people.",
            "figures/leak_by_spacing.png": "How easily a slice gives its owner away, by the distance between slices.",
        },
    ),
    (
        "The paper's main model",
        "06",
        {
            "figures/model2_coverage.png": "Where model 2's slices lie in the brain.",
            "tables/model2_layers.csv": "The layers of model 2, as it was trained.",
            "figures/model2_learning.png": "Its loss and accuracy after each epoch, under both splits.",
            "figures/model2_confusion.png": "Its answer for each test slice, by the slice's true diagnosis.",
        },
    ),
    ("The model with small kernels", "07", {"tables/model3_layers.csv": "The layers of model 3, as it was trained."}),
    (
        "All models on the same people",
        "10",
        {
            "tables/ranking.csv": "Split by subject, one answer per person. Overlapping intervals don't settle a rank.",
            "tables/left_out_models.csv": "Models that this run left out.",
            "tables/repeated.csv": "Means over repeated five-fold cross-validation by person.",
        },
    ),
    (
        "Where the groups differ",
        "09",
        {
            "figures/differences.png": "Voxel by voxel, under the model that the methods give.",
            "figures/region_effects.png": "Region by region.",
        },
    ),
    (
        "Where the network looks",
        "11",
        {"tables/saliency_checks.csv": "A map that resembles a random network's shows the input, not what was learnt."},
    ),
]


def write_report(
    path: Path, cohort: Cohort, lead: str, tables: Mapping[str, pd.DataFrame], methods: str, current: Collection[str]
) -> list[str]:
    """Write the page from the `current` files in its folder. Returns the notebooks whose sections are missing."""
    sections, missing = [], set()
    for title, notebook, captions in SECTIONS:
        items = [_item(path.parent / name) | {"caption": text} for name, text in captions.items() if name in current]
        items = [item for item in items if "picture" in item or len(item["table"])]
        sections += [{"title": title, "items": items}] if items else []
        missing |= set() if items else {notebook}
    page = Environment(loader=FileSystemLoader(Path(__file__).parent), autoescape=True).get_template("page.html")
    content = {"cohort": cohort, "lead": lead, "tables": tables, "sections": sections, "methods": methods}
    with atomic(path) as partial:
        partial.write_text(page.render(content, missing=sorted(missing)), encoding="utf-8")
    return sorted(missing)


def _item(path: Path) -> dict[str, Any]:
    if path.suffix == ".png":
        return {"picture": b64encode(path.read_bytes()).decode()}
    return {"table": unescape(pd.read_csv(path, dtype=str, keep_default_na=False)).drop(columns="data")}
