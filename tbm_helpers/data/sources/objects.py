"""A cohort that is handed over in Python: a DataFrame of paths or images, or a list of them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import nibabel as nib
import pandas as pd
import xxhash
from nibabel.spatialimages import SpatialImage

from tbm_helpers.data.files import archives
from tbm_helpers.data.files.layouts import Layout, with_labels
from tbm_helpers.data.labels import names
from tbm_helpers.errors import InputError


def layout_of_files(paths: Sequence[Path]) -> Layout:
    root = Path(os.path.commonpath([path.parent for path in paths]))
    return Layout(root, {path.relative_to(root).as_posix(): str(path) for path in paths})


def layout_of_objects(data: pd.DataFrame | Sequence[Any], labels: Any) -> Layout:
    """Files are matched to a table by their ids. Images have none, so `labels` then has a row or a diagnosis each."""
    if not len(data):
        raise InputError("There are no scans in the list or table. Give at least five for each of two groups.")
    if isinstance(data, pd.DataFrame):
        if labels is not None:
            raise InputError("A DataFrame of scans holds its own diagnoses. Merge the labels into it.")
        return Layout(Path.cwd(), {}, data.map(_on_disk))
    paths = [Path(_on_disk(scan)).expanduser().absolute() for scan in data]
    in_memory = any(isinstance(scan, SpatialImage) for scan in data)
    if labels is None or isinstance(labels, str | Path) or (isinstance(labels, pd.DataFrame) and not in_memory):
        given = [scan.get_filename() if isinstance(scan, SpatialImage) else scan for scan in data]
        if not all(given):
            raise InputError(
                "Images have no ids. Give `labels` as a list of diagnoses, or a DataFrame, in their order."
            )
        named = layout_of_files([Path(path).expanduser().absolute() for path in given])
        return with_labels(Layout(named.root, dict(zip(named.volumes, map(str, paths), strict=False))), labels)
    if len(labels) != len(paths):
        raise InputError(f"There are {len(paths)} scans and {len(labels)} labels. Give one for each, in their order.")
    if not isinstance(labels, pd.DataFrame):
        files = layout_of_files(paths).volumes
        ids = [f"image{n}" for n in range(1, len(paths) + 1)] if in_memory else map(names.id_in_name, files)
        labels = pd.DataFrame({"participant_id": list(ids), "diagnosis": list(labels)})
    return Layout(Path.cwd(), {}, labels.assign(path=list(map(str, paths))))


def _on_disk(cell: Any) -> Any:
    """An image as a file in the cache, where workers can read it too."""
    if not isinstance(cell, SpatialImage):
        return cell
    content = nib.Nifti1Image.from_image(cell).to_bytes()
    name = xxhash.xxh3_128_hexdigest(content)
    file = f"image{name[:12]}.nii"
    return str(archives.cache().keep("images", name, lambda folder: (folder / file).write_bytes(content)) / file)
