"""Running single cells of the series, so that tests and benchmarks use the very code that the notebooks show."""

import json
from typing import Any

import numpy as np
import pandas as pd

import tbm_helpers as tbm
from tbm_helpers import paper
from tbm_helpers.data.atlas import resample
from tbm_helpers.morphometry.simulation.population import CHANGES
from tbm_helpers.run.series import shipped_notebooks

NOTEBOOKS = {path.name[:2]: path for path in shipped_notebooks()}


def run_cells(number: str, *tags: str, **variables: Any) -> dict[str, Any]:
    """Execute the cells with these tags among the usual imports and `variables`, and return all the variables."""
    cells = json.loads(NOTEBOOKS[number].read_bytes())["cells"]
    variables = {"np": np, "pd": pd, "tbm": tbm, "paper": paper, "settings": tbm.Settings()} | variables
    for tag in tags:
        (cell,) = (cell for cell in cells if tag in cell["metadata"].get("tags", ()))
        exec("".join(cell["source"]), variables)
    return variables


def recovery_of(found: Any, voxels: Any, cohort: Any) -> pd.DataFrame:
    """Notebook 09's table of what was planted and what was found."""
    variables = {"main": found, "voxels": voxels, "cohort": cohort, "resample": resample, "CHANGES": CHANGES}
    return run_cells("09", "truth", "recovery", **variables)["recovery"]()


def network_of(number: str, slices: Any, **settings: Any) -> Any:
    """The compiled network of notebook 05 or 07, for these slices."""
    variables = {"keras": tbm.keras, "layers": tbm.keras.layers, "slices": slices, "settings": tbm.Settings(**settings)}
    return run_cells(number, "network", "compile", **variables)["network"]
