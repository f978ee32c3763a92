"""What the paper states, and how we read what it leaves open (docs/paper.md gives the reasons).

Çelebi and Emiroğlu, Traitement du Signal 40(4), 2023, doi:10.18280/ts.400405.
"""

from typing import NamedTuple


class Group(NamedTuple):
    subjects: int
    age_mean: float
    age_sd: float
    male: int
    female: int


class Model(NamedTuple):
    title: str
    accuracy: str
    train_images: int
    test_images: int


# Stated by the paper.
_TABLE_1 = {
    "CN": Group(190, 76.0, 5.0, 100, 90),
    "MCI": Group(330, 74.8, 7.4, 172, 158),
    "AD": Group(156, 75.4, 7.5, 81, 75),
}
_TABLE_2 = {
    "CN": Group(54, 74.4, 5.5, 30, 24),
    "MCI": Group(88, 73.8, 5.4, 47, 41),
    "AD": Group(28, 75.0, 5.0, 16, 12),
}
COHORTS = {"model1": _TABLE_1, "model2": _TABLE_2, "model3": _TABLE_2}
MODELS = {
    "model1": Model("AlexNet, medial slices", "under 50%", 1622, 406),
    "model2": Model("AlexNet, axial slices", "over 93%", 1632, 406),
    "model3": Model("small kernels, axial slices", "over 92%", 1632, 406),
}
MEDIAL_CEILING, AXIAL_FLOOR = 0.50, 0.93
FIRST_SLICE, LAST_SLICE = 48, 115
AXIAL_SLICES = 12
TEST_FRACTION = VALIDATION_FRACTION = 0.2

# Assumed by us.
SLICE_STEP = 6  # "5-pixel intervals" as five slices skipped: the one reading that gives twelve
FIRST_MM, SPACING_MM = -48.0, 6.0  # the same span over the temporal lobe in MNI space
INPUT_SIZE, INPUT_CHANNELS = 227, 3
