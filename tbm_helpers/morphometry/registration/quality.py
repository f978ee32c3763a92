"""Judging one registration: is the scan whole and clear, does it match in every region, and is the result plausible?

Each limit lies between what sound scans gave and the damage that moved a volume by 10%: see benchmarks/damage.py.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from tbm_helpers.morphometry.registration import artefacts, volumetry
from tbm_helpers.morphometry.registration.alignment import guide_to
from tbm_helpers.morphometry.registration.chain import Registered
from tbm_helpers.morphometry.registration.fields import blur, points, sample
from tbm_helpers.morphometry.registration.template import Template

LOWEST_SIMILARITY, LOWEST_COVERAGE, LOWEST_REGIONAL_COVERAGE = 0.72, 0.8, 0.9
LOWEST_REGIONAL_MATCH, WIDEST_MATCH_GAP = 0.4, 0.26  # a correlation, and its difference between the sides
DARKEST_PATCH, BRIGHTEST_PATCH = -0.36, 0.27  # against the template's brightness
LARGEST_HOLE_MM3, LARGEST_HIPPOCAMPAL_HOLE_MM3 = 1500, 250
ETIV_ML = (1000, 2200)  # OASIS-1's run from 1123 to 1992
# Against ICBM152's shape. The limits leave room for heads that are much shorter and taller than OASIS'.
PROPORTIONS = {"wide": (0.92, 1.095), "long": (0.91, 1.14), "tall": (0.87, 1.1)}
RELATIVE_VOLUMES, MOST_ASYMMETRY = (0.25, 1.5), 1.65
ICBM_ETIV_MM3 = 2_099_000  # the mean ratio of OASIS' eTIV to `affine_scale`
LIKE_THE_TEMPLATE = 0.93  # no real person is; the template itself and scans simulated from it are
LOOK = "Look at it in qc.html."


@dataclass(frozen=True, eq=False)
class _Expected:
    """What a sound scan is compared with, on the maps' grid."""

    inner: np.ndarray  # the brain without its outline, which any bright blob can be made to match
    core: np.ndarray  # deeper than anything that a skull stripping leaves or takes
    white: np.ndarray
    ventricles: np.ndarray
    hippocampi: np.ndarray  # and the voxels beside them, to which the deformation pushes anything dark
    nearest: np.ndarray  # the label of the nearest region
    volumes: pd.DataFrame  # of the regions that the maps hold nearly whole


@lru_cache(2)
def _expected(template: Template) -> _Expected:
    grid, labels = template.grid, template.atlas.labels
    inner = ndimage.minimum_filter(template.mask, (3, 3, 1))
    core = inner & (sample(guide_to(template.t1).depth, points(grid)) > 6)
    white = core & (blur(template.standard, 2 / grid.voxel_mm) > 0.93)
    _, nearest = ndimage.distance_transform_edt(labels == 0, return_indices=True)
    volumes = volumetry.totals(volumetry.outlines(template)[0]) * grid.voxel_mm.prod()
    whole = [region for region in volumetry.WRITTEN if volumetry.covered(template)[region] > 0.9]
    ventricles, hippocampi = map(template.atlas.mask, ("lateral_ventricle", "hippocampus"))
    hippocampi = ndimage.binary_dilation(hippocampi)
    return _Expected(inner, core, white, ventricles, hippocampi, labels[tuple(nearest)], volumes.loc[whole])


def assess(registered: Registered) -> dict[str, Any]:
    """A row of the QC table. `reason` is empty unless the maps must not be used, and `note` unless the volumes."""
    aligned, template, expected = registered.aligned, registered.template, _expected(registered.template)
    sizes, similarity = aligned.sizes * template.size, _similarity(registered)
    etiv = ICBM_ETIV_MM3 * aligned.scale * np.prod(template.size)
    # A slab doesn't show the head's size, and the template's own likeness has no head of its own.
    own_head = not template.is_slab and similarity < LIKE_THE_TEMPLATE
    scaled = own_head and np.abs(np.linalg.svdvals(aligned.to_scan[:3, :3] * template.size) - 1).max() < 0.02
    faults = chain(
        [mismatch(registered)],
        _missing(registered),
        artefacts.find(registered, expected.core & registered.seen, expected.white & registered.seen),
        _wrong_size(registered, sizes, etiv) if own_head else (),
        _lesions(registered, expected),
        _implausible(registered, expected),
    )
    return {
        "similarity": round(similarity, 3),
        "folded_voxels": int((registered.jacobian <= 0).sum()),
        "coverage": round(float(registered.seen[registered.mask].mean()), 3),
        "affine_scale": round(aligned.scale, 5),
        "had_skull": aligned.had_skull,
        "reason": next(filter(None, faults), ""),
        "etiv_mm3": None if scaled or template.is_slab else round(etiv),
        "note": "it was already scaled to MNI space, so it gets maps but no volumes." if scaled else "",
    }


def mismatch(registered: Registered) -> str:
    """Why the scan as a whole is not the template's kind of thing, if it isn't."""
    if (coverage := registered.seen[registered.mask].mean()) < LOWEST_COVERAGE:
        return f"it covers only {coverage:.0%} of the template's brain. Pass the whole scan."
    if (similarity := _similarity(registered)) < LOWEST_SIMILARITY:
        return (
            f"it does not match the template (a correlation of {similarity:.2f}, under {LOWEST_SIMILARITY}). "
            "Check that it is a T1 scan, and that its header gives the right orientation and voxel size."
        )
    return ""


def _similarity(registered: Registered) -> float:
    inner = _expected(registered.template).inner & registered.seen
    pair = (registered.warped[inner], registered.template.standard[inner])
    return float(np.corrcoef(*pair)[0, 1]) if inner.sum() > 1 and pair[0].std() else 0.0


def _missing(registered: Registered) -> Iterator[str]:
    template, expected = registered.template, _expected(registered.template)
    if not template.is_slab:
        shares = volumetry.totals(template.atlas.labels, registered.seen) / volumetry.totals(template.atlas.labels)
        share, region = _lowest(shares.loc[expected.volumes.index.drop("brainstem")])  # which every scan cuts somewhere
        if share < LOWEST_REGIONAL_COVERAGE:
            yield f"it is cut off: it covers only {share:.0%} of the {region}. Pass the whole scan."
    depth_mm, at = artefacts.deepest_gap(registered)
    if depth_mm > artefacts.DEEPEST_GAP_MM:
        region = template.atlas.name(int(sample(template.grid.image(expected.nearest), at[None], 0, None)[0]))
        yield f"{depth_mm:.0f} mm of brain are missing near the {region}. Check its skull stripping and field of view."


def _wrong_size(registered: Registered, sizes: np.ndarray, etiv_mm3: float) -> Iterator[str]:
    remedy = "Check the voxel size in its header."
    # Sound brains move by 3 mm or more.
    if np.abs(sizes - 1).max() < 0.05 and registered.distance_mm[registered.mask].mean() < 2.3:
        yield "it has already been warped to a template, which removed its own shape. Give the scan as it was acquired."
    if not ETIV_ML[0] < etiv_mm3 / 1000 < ETIV_ML[1]:
        yield f"its intracranial volume would be {etiv_mm3 / 1000:.0f} ml, which is implausible for an adult. {remedy}"
    for (word, (least, most)), size in zip(PROPORTIONS.items(), sizes / np.cbrt(sizes.prod()), strict=True):
        if not least < size < most:
            yield f"for its size, its brain is {size:.2f} times as {word} as ICBM152, which is implausible. {remedy}"


def _lesions(registered: Registered, expected: _Expected) -> Iterator[str]:
    template, inner = registered.template, expected.inner & registered.seen
    scan, usual, voxel_mm = registered.warped, template.standard, template.grid.voxel_mm

    def near(score: np.ndarray) -> str:
        return template.atlas.name(int(expected.nearest.flat[score.argmax()]))

    blank, places = scan < 0.03, [(expected.white, LARGEST_HOLE_MM3)]
    # Some skull strippings blank all CSF, and an atrophied hippocampus would then seem to have holes.
    if blank[expected.ventricles].sum() < expected.ventricles.sum() / 4:
        places.append((expected.hippocampi, LARGEST_HIPPOCAMPAL_HOLE_MM3))
    for place, largest_mm3 in places:
        hole = registered.jacobian * (place & blank)
        if hole.sum() * voxel_mm.prod() * registered.aligned.scale > largest_mm3:
            yield f"it has a hole or lost slices near the {near(blur(hole, 2))}. Export it again."
    # Wide sulci are dark too, but only for a few millimetres.
    patches = blur((scan.clip(0, 1.4) - usual) * expected.core, 5 / voxel_mm)
    if patches.min() < DARKEST_PATCH:
        yield f"it has a dark patch near the {near(-patches)}, such as a lesion or a hole. {LOOK}"
    if patches.max() > BRIGHTEST_PATCH:
        yield f"it has a bright patch near the {near(patches)}, such as a lesion or an artefact. {LOOK}"

    labels, x, y = expected.nearest[inner], scan[inner], usual[inner]
    n, sx, sy, sxx, syy, sxy = (volumetry.totals(labels, term) for term in (None, x, y, x * x, y * y, x * y))
    match = ((n * sxy - sx * sy) / ((n * sxx - sx**2) * (n * syy - sy**2)) ** 0.5).loc[expected.volumes.index]
    for scores, least in ((match, LOWEST_REGIONAL_MATCH), (match.sub(match.max(axis=1), axis=0), -WIDEST_MATCH_GAP)):
        if (worst := _lowest(scores))[0] < least:
            yield f"its {worst[1]} does not match the template's, as with a lesion or an artefact. {LOOK}"


def _implausible(registered: Registered, expected: _Expected) -> Iterator[str]:
    if folded := (registered.jacobian <= 0).sum():
        yield f"the deformation folds in {folded} voxels. {LOOK}"
    regions = expected.volumes.index.difference(volumetry.VENTRICLES)
    relative = (volumetry.count(registered) / expected.volumes / registered.aligned.scale).loc[regions]
    for scores, least, fault in (
        (relative, RELATIVE_VOLUMES[0], "small for its head"),
        (-relative, -RELATIVE_VOLUMES[1], "large for its head"),
        (relative.div(relative.max(axis=1), axis=0), 1 / MOST_ASYMMETRY, "small beside the other side's"),
    ):
        if (worst := _lowest(scores))[0] < least:
            yield f"its {worst[1]} comes out implausibly {fault}, as with a lesion or a failed registration. {LOOK}"


def _lowest(scores: pd.DataFrame) -> tuple[float, str]:
    """The lowest score of a region's side, and its name."""
    named = ((score, f"{side} {region.replace('_', ' ')}") for (region, side), score in scores.stack().dropna().items())
    return min(named, default=(np.inf, ""))
