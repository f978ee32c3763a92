"""Jacobian maps of other tools' displacement fields. One of uncertain convention or direction is refused."""

import math
from pathlib import Path

import nibabel as nib
import numpy as np
from nibabel import Nifti1Image
from nibabel.affines import voxel_sizes
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from tbm_helpers.data.files import archives
from tbm_helpers.data.files.headers import Header
from tbm_helpers.data.files.volumes import read_stored, real_values
from tbm_helpers.data.grid import Grid
from tbm_helpers.errors import InputError
from tbm_helpers.morphometry.jacobian import jacobian_determinant

CONVENTIONS = {"ants": "ANTs", "fsl": "FSL", "mrtrix": "MRtrix"}
MAX_FIELD_VOXELS = 512**3
_VECTOR, _FNIRT_FIELD, _FSL_COEFFICIENTS = 1007, 2006, (2007, 2008, 2009, 2016, 2017)  # NIfTI intent codes


def warp_jacobian(path: str | Path, convention: str | None = None, direction: str | None = None) -> Nifti1Image:
    """The plain determinant of an ANTs, FSL or MRtrix warp, on the field's own grid.

    It is the Jacobian of all that the field holds: ANTs keeps its affine in another file, and FNIRT adds it in.
    State the `convention` and the `direction` where the file doesn't. A `forward` warp resamples a scan onto the
    template.
    """
    image = _open(path)
    tool = _convention(path, image, convention)
    field, axes = _vectors(path, image), image.affine
    _require_forward(path, tool, direction)
    if tool == "ants":
        field *= np.array([-1, -1, 1], np.float32)  # from LPS
    elif tool == "fsl":
        # FSL's millimetres run along the voxel axes, with x reversed if the file is stored right-handed.
        flip = -1 if np.linalg.det(image.affine) > 0 else 1
        axes = np.diag([*(voxel_sizes(image.affine) * [flip, 1, 1]), 1])
    if tool != "ants" and _holds_positions(field, axes):
        field -= np.moveaxis(np.indices(field.shape[:3], np.float32), 0, -1) @ axes[:3, :3].T.astype(np.float32)
    jacobian = jacobian_determinant(field, axes)
    if not 0.2 < np.median(jacobian) < 5 or (jacobian <= 0).mean() > 0.1:
        raise InputError(
            f"{path}: read as a field of {CONVENTIONS[tool]}, it is no plausible deformation (median "
            f"Jacobian {np.median(jacobian):.2g}, {(jacobian <= 0).mean():.0%} folded). If another tool wrote it, "
            "use that tool's own Jacobian."
        )
    return Grid(jacobian.shape, image.affine).image(jacobian)


def _open(path: str | Path) -> Nifti1Image:
    remedy = "Give an ANTs, FSL or MRtrix warp, as .nii or .nii.gz."
    with archives.naming(path):
        archives.size(path)
        try:
            image = nib.load(path)
        except (ImageFileError, HeaderDataError, ValueError) as error:
            raise InputError(f"{path}: not a NIfTI file ({error}). {remedy}") from error
    if not isinstance(image, nib.Nifti1Image) or image.get_data_dtype().kind not in "iuf":
        raise InputError(f"{path}: not a single NIfTI file of real numbers. {remedy}")
    return image


def _convention(path: str | Path, image: Nifti1Image, stated: str | None) -> str:
    intent, size = int(image.header["intent_code"]), " x ".join(map(str, image.shape))
    if intent in _FSL_COEFFICIENTS:
        raise InputError(
            f"{path}: FSL's spline coefficients, not a displacement field. Convert it with "
            "`fnirtfileutils --in=COEFFICIENTS --ref=TEMPLATE --out=FIELD`, or add `--jac=MAP` for the map itself."
        )
    if image.shape[3:] not in ((3,), (1, 3)) or min(image.shape[:3]) < 2:
        raise InputError(f"{path}: not a displacement field ({size}). Give the warp, with three values a voxel.")
    if math.prod(image.shape[:3]) > MAX_FIELD_VOXELS:
        raise InputError(f"{path}: claims {size} values, over the limit of 512^3 voxels. Resample it.")
    # NiftyReg and SPM use ANTs' layout with other conventions, and put a name on it.
    name = image.header.get_intent()[2]
    marked = {(4, _FNIRT_FIELD, ""): "fsl", (5, _VECTOR, ""): "ants"}.get((image.ndim, intent, name))
    if marked and stated not in (None, marked):
        raise InputError(f"{path}: its header marks it as a field of {CONVENTIONS[marked]}. Leave out --convention.")
    if (tool := marked or stated) not in CONVENTIONS:
        raise InputError(
            f"{path}: its header doesn't say which tool wrote it ({size}, intent {intent} {name!r}), and each measures "
            f"its vectors differently. Add --convention {'|'.join(CONVENTIONS)}, or use another tool's own Jacobian."
        )
    return tool


def _require_forward(path: str | Path, tool: str, stated: str | None) -> None:
    """No header tells a warp from its inverse. Only ANTs' file names do."""
    name = Path(path).name
    named = "inverse" if "inv" in name.lower() else "forward" if tool == "ants" and "Warp.nii" in name else None
    if (direction := stated or named) != "forward":
        cause = (
            "an inverse warp, whose map would" if direction else "its direction is unknown. An inverse warp's map would"
        )
        raise InputError(
            f"{path}: {cause} show growth as shrinkage. Give the forward warp, which resamples the scan onto the "
            "template. If this is that warp, add --direction forward."
        )


def _vectors(path: str | Path, image: Nifti1Image) -> np.ndarray:
    """The components lie one after another in the file, so they are read and verified as one tall volume."""
    (x, y, z), stored = image.shape[:3], image.dataobj
    layout = (stored.dtype, stored.offset, stored.slope, stored.inter)
    header = Header(str(path), (x, y, 3 * z), *layout, image.affine, oriented=True, claims_mni=False)
    field = real_values(read_stored(header), header).reshape((x, y, z, 3), order="F")
    if not np.isfinite(field).all() or not abs(np.linalg.det(image.affine)) > 0:
        raise InputError(f"{path}: holds NaN or infinite vectors, or a singular affine. Run the registration again.")
    return field


def _holds_positions(field: np.ndarray, axes: np.ndarray) -> bool:
    """No header says whether a field holds positions or displacements. Positions grow by about a voxel a voxel."""
    slopes = np.column_stack([np.diff(field, axis=axis).mean(axis=(0, 1, 2), dtype=float) for axis in range(3)])
    return bool(np.trace(slopes @ np.linalg.inv(axes[:3, :3])) > 1.5)
