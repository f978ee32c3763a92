import numpy as np
from cohort_files import SHAPE, write_folder
from PIL import Image

from tbm_helpers.data.loading import load_cohort
from tbm_helpers.learning.export import export_slices
from tbm_helpers.learning.slices import plan_slices


def test_exported_slices_have_the_proportions_of_the_head(tmp_path):
    cohort = load_cohort(write_folder(tmp_path / "maps"))
    index = export_slices(cohort, plan_slices(cohort, "medial"), tmp_path / "png")
    sides_mm = np.multiply(SHAPE, (2, 3, 4))
    for axis, file in enumerate(index.file[:3]):
        (width, height), (across_mm, up_mm) = Image.open(tmp_path / "png" / file).size, np.delete(sides_mm, axis)
        assert abs(height - width * up_mm / across_mm) <= 0.5
