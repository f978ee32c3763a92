"""Slices as PNG files in class folders, for use in other tools."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.files.archives import READERS
from tbm_helpers.errors import InputError
from tbm_helpers.learning.slices import Recipe, slice_table
from tbm_helpers.learning.splits import make_splits
from tbm_helpers.storage import atomic, write_table


def grey_levels(recipe: Recipe, plane: np.ndarray) -> np.ndarray:
    """8 bits. On the fixed scale 128 is no change, 1 a quarter of the template's volume and 255 four times it."""
    values = recipe.values(plane)
    return np.rot90(np.rint(128 + 127 * values if recipe.pixels == "fixed" else 255 * values)).astype(np.uint8)


def export_slices(cohort: Cohort, recipe: Recipe, out: Path, **splitting: Any) -> pd.DataFrame:
    """Write `<diagnosis>/<scan>_<axis><index>.png` at one pixel a voxel, and `index.csv` with a split by subject."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} is not an empty folder. Choose a new --out, so that no old slices mix with these.")
    table = slice_table(cohort, recipe)
    table["file"] = (
        table.diagnosis.astype(str) + "/" + table.scan + "_" + table.axis + table["index"].map("{:03}.png".format)
    )
    files = table.file.to_numpy().reshape(len(cohort.scans), -1)
    index = make_splits(table, "subject", **splitting | {"folds": 1})[0].label(table)
    index = index[["file", "participant_id", "scan", "diagnosis", "axis", "index", "position_mm", "partition"]]
    about = PngInfo()
    about.add_text("Source", cohort.origin)

    def write(row: int, folder: Path) -> None:
        for name, (axis, _), plane in zip(files[row], recipe.cuts, cohort.planes(row, recipe.cuts), strict=True):
            picture = Image.fromarray(grey_levels(recipe, plane))
            # Other tools take pixels to be square, so the longer side of a voxel is interpolated.
            pixel_mm = np.delete(cohort.grid.voxel_mm, axis)
            width, height = np.rint(plane.shape * pixel_mm / pixel_mm.min()).astype(int)
            picture.resize((width, height), Image.Resampling.BILINEAR).save(
                folder / name, pnginfo=about, compress_level=1
            )

    with atomic(out.absolute()) as folder:
        for group in cohort.groups:
            (folder / group).mkdir(parents=True)
        Parallel(READERS, require="sharedmem")(delayed(write)(row, folder) for row in range(len(files)))
        write_table(folder / "index.csv", index.assign(pixels=recipe.pixels, data=cohort.origin))
    return index
