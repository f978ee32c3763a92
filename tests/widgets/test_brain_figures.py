import nibabel as nib
import numpy as np
import pytest
from nilearn.plotting import plot_anat

from tbm_helpers.views.plots.anatomy import brain_rows

TITLES = ["a long title for the first row", "second"]


def drawn(thickness, **look):
    """The boxes of all the lettering by its text, the boxes of the planes, and the figure."""
    volume = nib.Nifti1Image(np.random.default_rng(0).uniform(1, 2, (40, 48, thickness)), np.diag([4, 4, 4, 1]))
    figure, rows = brain_rows("simulated data", 2, "Title")
    for axes, title in zip(rows, TITLES, strict=True):
        plot_anat(volume, axes=axes, title=title, colorbar=False, **look)
    figure.draw_without_rendering()
    texts = [(text.get_text(), text.get_window_extent()) for axes in figure.axes for text in axes.texts]
    return texts, [axes.bbox for axes in figure.axes if axes.images], figure


@pytest.mark.parametrize("look", [{"cut_coords": (80, 80, 80)}, {"display_mode": "z", "cut_coords": [40, 80, 120]}])
def test_a_rows_title_is_whole_and_covers_nothing(look):
    texts, planes, figure = drawn(40, **look)
    titles = [box for text, box in texts if text in TITLES]
    assert len(titles) == 2
    for box in titles:
        assert all(figure.bbox.contains(*corner) for corner in box.corners())
        assert box.count_overlaps([*planes, *(other for _, other in texts if other is not box)]) == 0


def test_side_letters_and_positions_keep_off_a_thin_slab():
    texts, planes, _ = drawn(8, cut_coords=(80, 80, 16))
    thin = [plane for plane in planes if plane.height < plane.width / 2]
    assert len(thin) == 4
    assert {"L", "R", "y=80"} <= {text for text, _ in texts}
    assert not any(box.count_overlaps(thin) for _, box in texts)
