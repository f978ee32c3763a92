"""Check and slice a mock ADNI download, and report the time and the peak memory.

python benchmarks/mock_adni.py OUT && python benchmarks/adni_memory.py OUT
"""

import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path

from tbm_helpers.data.loading import inspect_cohort
from tbm_helpers.learning.slices import make_slices
from tbm_helpers.views.plots.cohort import plot_contact_sheet


@contextmanager
def measured(step: str) -> Iterator[None]:
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{step:<14} {wall:7.2f} s, {cpu:7.2f} s of CPU, peak so far {peak_mb:.0f} MB", flush=True)


if __name__ == "__main__":
    folder, memo = Path(sys.argv[1]), {}
    for step in ("check", "check again"):
        with measured(step):
            cohort = inspect_cohort(folder / "download.zip", folder / "collection.csv", memo=memo).cohort()
    with measured("slice"):
        slices = make_slices(cohort, "axial")
    with measured("contact sheet"):
        plot_contact_sheet(cohort).savefig(BytesIO(), dpi=110)
    print(f"{len(cohort.scans)} maps of {cohort.grid.shape}, pixels {slices.pixels.shape}. {slices.recipe.note}")
