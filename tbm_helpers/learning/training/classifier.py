"""A trained network with what is needed to use it: its classes, its recipe and the people it has seen."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tbm_helpers.errors import InputError
from tbm_helpers.learning.slices import Recipe, as_input
from tbm_helpers.storage import atomic, read_json, write_json

FORMAT = 1
PREDICTION_BATCH = 64


def predict(network: Any, pixels: np.ndarray) -> np.ndarray:
    """`network.predict` for pictures without their channel axis, which is added a batch at a time."""
    batches = (pixels[start : start + PREDICTION_BATCH] for start in range(0, len(pixels), PREDICTION_BATCH))
    return np.concatenate([network.predict_on_batch(as_input(batch, network.input_shape[-1])) for batch in batches])


@dataclass(frozen=True, eq=False)
class Classifier:
    """A trained Keras network with its classes, its slicing recipe and the people that it has seen."""

    network: Any
    classes: tuple[str, ...]
    recipe: Recipe
    trained_on: tuple[str, ...]  # everyone in training or validation

    def predict(self, pixels: np.ndarray) -> np.ndarray:
        """A probability per class for each picture made by `recipe`."""
        return predict(self.network, pixels)

    def save(self, folder: Path) -> None:
        with atomic(folder / "network.keras") as partial:
            self.network.save(partial)
        about = {"format": FORMAT, "classes": self.classes, "recipe": self.recipe.to_json()}
        about |= {"parameters": self.network.count_params(), "trained_on": self.trained_on}
        write_json(folder / "classifier.json", about)

    @classmethod
    def load(cls, folder: str | Path) -> "Classifier":
        """Keras' safe mode refuses a file that holds code."""
        from tbm_helpers.learning.training.backend import keras

        folder = Path(folder)
        try:
            about = read_json(folder / "classifier.json")
            if about["format"] > FORMAT:
                raise InputError(f"{folder}: a newer version saved this model. Upgrade tbm-helpers to open it.")
            network = keras.saving.load_model(folder / "network.keras", compile=False, safe_mode=True)
            return cls(network, tuple(about["classes"]), Recipe.from_json(about["recipe"]), tuple(about["trained_on"]))
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder}: this model can't be loaded ({error}). Delete it and run again.") from error
