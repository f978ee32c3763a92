"""TBM, plain and tissue-weighted, against DBM and VBM: one registration's measures, given to one classifier."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.files.archives import READERS
from tbm_helpers.data.files.volumes import read_volume
from tbm_helpers.learning.linear import baselines
from tbm_helpers.learning.splits import Split
from tbm_helpers.morphometry.features import Summariser
from tbm_helpers.morphometry.registration.fields import values
from tbm_helpers.morphometry.registration.folder import MapFolder
from tbm_helpers.morphometry.registration.intensity import grey_matter


def registration_of(cohort: Cohort) -> MapFolder | None:
    """The folder in which this package registered the cohort, if it did and the derived images are still there."""
    folder = MapFolder(Path(cohort.scans.path.iloc[0]).parent)
    needed = [folder.image(scan, kind) for scan in cohort.scans.scan for kind in ("warped", "dbm")]
    return folder if all(path.exists() for path in (folder.root / "qc.csv", *needed)) else None


def scan_features(folder: MapFolder, scan: str, brain: np.ndarray, summariser: Summariser) -> dict[str, np.ndarray]:
    """One registered scan's mean in each block, for each modality that the folder holds."""
    jacobian, dbm, warped = (values(read_volume(folder.image(scan, kind))) for kind in ("jacobian", "dbm", "warped"))
    volumes = {"tbm": np.log(jacobian), "dbm": dbm, "vbm": grey_matter(warped, brain) * jacobian}
    if (tissue := folder.image(scan, "tissue")).exists():
        volumes["tissue"] = values(read_volume(tissue))
    return {name: summariser.blocks(volume) for name, volume in volumes.items()}


def modality_features(cohort: Cohort, folder: MapFolder, voxel_mm: float = 4.0) -> dict[str, np.ndarray]:
    """For each modality, a row per scan: its mean in each block of about `voxel_mm` of the brain."""
    summariser = Summariser(cohort.grid, cohort.mask, cohort.atlas, voxel_mm)
    calls = (delayed(scan_features)(folder, scan, cohort.mask, summariser) for scan in cohort.scans.scan)
    rows = Parallel(READERS, require="sharedmem")(calls)
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def classify(features: dict[str, np.ndarray], scans: pd.DataFrame, splits: Sequence[Split]) -> dict[str, pd.DataFrame]:
    """Each modality's predictions for the test people, from the same logistic regression."""
    return {name: baselines.linear(rows, scans, splits, f"linear_{name}") for name, rows in features.items()}
