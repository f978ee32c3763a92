"""A run's trained networks, applied to a new map."""

from pathlib import Path

import numpy as np

from tbm_helpers.errors import InputError
from tbm_helpers.learning.training.classifier import Classifier
from tbm_helpers.run.results import Results


def load_networks(results: Path, name: str) -> list[Classifier]:
    """Each fold of a model that was split by subject, or the one fit whose folder in `models/` has this name."""
    known = {
        model: [path for path in about["paths"] if f"/{model}-subject-" in path]
        for model, about in Results(results).networks().items()
    }
    known |= {path.parent.name: [path.parent] for path in results.glob("models/*/classifier.json")}
    if not known.get(name):
        choices = ", ".join(["recommended", *(model for model, paths in known.items() if paths and "-" not in model)])
        raise InputError(f"{results}: it has no network {name!r}. Choose from {choices}, or name a folder of models/.")
    return [Classifier.load(results / path) for path in known[name]]


def pictures_for(networks: list[Classifier], volume: np.ndarray) -> np.ndarray | None:
    if not networks:
        return None
    recipe = networks[0].recipe
    pictures = np.stack([recipe.picture(volume.take(index, axis), axis) for axis, index in recipe.cuts])
    takes_a_stack = len(networks[0].network.input_shape) == 5
    return pictures[None] if takes_a_stack else pictures


def answer_of(networks: list[Classifier], pictures: np.ndarray) -> dict[str, float]:
    """The mean probabilities over a scan's slices and the model's folds."""
    mean = np.mean([each.predict(pictures) for each in networks], axis=(0, 1))
    return {f"p_{group}": float(p) for group, p in zip(networks[0].classes, mean, strict=True)}
