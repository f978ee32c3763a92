"""Judging one registration: a few figures, a verdict, and a picture to check it by eye."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy import ndimage

from tbm_helpers import storage
from tbm_helpers.morphometry.registration.chain import Registered

LOWEST_SIMILARITY, LOWEST_COVERAGE, SCALES = 0.6, 0.8, (0.4, 1.5)
OUTLINE = (230, 159, 0)


def assess(registered: Registered) -> dict[str, Any]:
    """A row of the QC table. `reason` is empty unless the map must not be used."""
    # The outline is left out, since any bright blob can be made to match it.
    inner = ndimage.minimum_filter(registered.mask, (3, 3, 1)) & registered.seen
    with np.errstate(invalid="ignore", divide="ignore"):
        similarity = np.corrcoef(registered.warped[inner], registered.anatomy[inner])[0, 1] if inner.sum() > 1 else 0
    row = {
        "similarity": round(float(np.nan_to_num(similarity)), 3),
        "folded_voxels": int((registered.jacobian <= 0).sum()),
        "coverage": round(float(registered.seen[registered.mask].mean()), 3),
        "affine_scale": round(registered.aligned.scale, 5),
        "had_skull": registered.aligned.had_skull,
    }
    return row | {"reason": _verdict(row)}


def _verdict(row: dict[str, Any]) -> str:
    if row["coverage"] < LOWEST_COVERAGE:
        return f"it covers only {row['coverage']:.0%} of the template's brain. Pass the whole scan."
    if row["similarity"] < LOWEST_SIMILARITY:
        return (
            f"it does not match the template (similarity {row['similarity']}, under {LOWEST_SIMILARITY}). "
            "Check that it is a T1 scan, and that its header gives the right orientation."
        )
    if not SCALES[0] < row["affine_scale"] < SCALES[1]:
        return (
            f"its brain is {row['affine_scale']:.2f} times the template's volume. Check the voxel size in its header."
        )
    if row["folded_voxels"]:
        return f"the deformation folds in {row['folded_voxels']} voxels. Look at its overlay."
    return ""


def save_overlay(path: Path, registered: Registered) -> None:
    """Three planes of the warped scan under the outlines of the template's brain and fluid. Left is left."""
    x, y, z = registered.mask.shape
    picture = Image.new("RGB", (2 * (2 * x + y), 2 * max(y, z)))
    left = 0
    for axis, index in enumerate((x // 3, y // 2, z * 4 // 7)):
        scan, template = (
            ndimage.zoom(v.take(index, axis), 2, order=1) for v in (registered.warped, registered.anatomy)
        )
        pixels = np.repeat((scan / 1.2 * 255).clip(0, 255).astype(np.uint8)[..., None], 3, axis=-1)
        pixels[(template > 0.55) & ~ndimage.minimum_filter(template > 0.55, 2)] = OUTLINE
        picture.paste(Image.fromarray(np.rot90(pixels)), (left, 0))
        left += len(pixels)
    with storage.atomic(path) as partial:
        picture.save(partial, compress_level=1)
