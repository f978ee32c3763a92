"""One network learning from one split, an epoch at a time. Test rows never reach this module."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tbm_helpers.errors import InputError
from tbm_helpers.learning.training.backend import keras
from tbm_helpers.learning.training.classifier import as_input, predict
from tbm_helpers.settings import Training
from tbm_helpers.storage import atomic

Examples = tuple[np.ndarray, np.ndarray]  # pixels and class numbers
HISTORY = ["epoch", "loss", "accuracy", "validation_loss", "validation_accuracy", "validation_merit", "seconds"]
WARM_UP = 0.1  # share of the steps over which the rate climbs


def train(
    network: Any, train: Examples, validation: Examples, plan: Training, seed: int, checkpoint: Path
) -> pd.DataFrame:
    """Train `network`, leave it at the last epoch with the best `validation_merit`, and return the learning curves.

    Merit is the mean of accuracy and balanced accuracy. Accuracy alone favours always naming the largest group, and
    balanced accuracy alone, like the loss, favours a first epoch that has learnt nothing.
    The whole state goes to `checkpoint` after each epoch, so a stopped fit ends exactly as an unbroken one would.
    """
    pixels, labels = train
    steps = -(-len(labels) // plan.batch_size)
    _compile(network, plan, steps * plan.epochs)
    counts = np.bincount(labels)
    weights = (counts.mean() / counts if plan.class_weights else np.ones(len(counts))).astype(np.float32)
    history, best = _restore(network, checkpoint)
    for epoch in range(len(history), plan.epochs):
        started = time.perf_counter()
        order = np.random.default_rng([seed, epoch]).permutation(len(labels))
        scores = []
        for rows in np.array_split(order, steps):
            network.reset_metrics()
            batch = as_input(pixels[rows], network.input_shape[-1])
            scores.append(network.train_on_batch(batch, labels[rows], weights[labels[rows]]))
        loss, accuracy, merit = _validate(network, validation, weights)
        if not np.isfinite(loss):
            raise InputError(f"Training diverged in epoch {epoch + 1}. Lower learning_rate from {plan.learning_rate}.")
        if all(merit >= past[HISTORY.index("validation_merit")] for past in history):
            best = network.get_weights()
        history.append([epoch + 1, *np.mean(scores, axis=0), loss, accuracy, merit, time.perf_counter() - started])
        if epoch + 1 < plan.epochs:
            _save(network, checkpoint, history, best)
    network.set_weights(best)
    return pd.DataFrame(history, columns=HISTORY).astype({"epoch": int})


def _compile(network: Any, plan: Training, steps: int) -> None:
    warm_up = max(1, int(WARM_UP * steps))
    rate = keras.optimizers.schedules.CosineDecay(
        plan.learning_rate / warm_up, max(1, steps - warm_up), warmup_target=plan.learning_rate, warmup_steps=warm_up
    )
    optimizer = keras.optimizers.Adam(rate) if plan.optimizer == "adam" else keras.optimizers.SGD(rate, momentum=0.9)
    network.compile(optimizer, "sparse_categorical_crossentropy", metrics=["accuracy"], jit_compile=plan.xla)
    network.optimizer.build(network.trainable_variables)


def _validate(network: Any, validation: Examples, weights: np.ndarray) -> tuple[float, float, float]:
    pixels, labels = validation
    answers = predict(network, pixels)
    surprise = -np.log(np.maximum(answers[np.arange(len(labels)), labels], 1e-7))
    right = answers.argmax(axis=1) == labels
    balanced = np.mean([right[labels == label].mean() for label in np.unique(labels)])
    return float(np.average(surprise, weights=weights[labels])), float(right.mean()), float(right.mean() + balanced) / 2


def _state(network: Any) -> list[Any]:
    """Weights, dropout's random state and the optimiser's memory."""
    return [*network.variables, *network.optimizer.variables]


def _save(network: Any, checkpoint: Path, history: list[list[float]], best: list[np.ndarray]) -> None:
    arrays: dict[str, Any] = {f"state{n}": variable.numpy() for n, variable in enumerate(_state(network))}
    arrays |= {f"best{n}": weight for n, weight in enumerate(best)}
    with atomic(checkpoint) as partial:
        np.savez(partial, history=np.array(history), **arrays)


def _restore(network: Any, checkpoint: Path) -> tuple[list[list[float]], list[np.ndarray]]:
    if not checkpoint.exists():
        return [], []
    with np.load(checkpoint) as stored:
        for n, variable in enumerate(_state(network)):
            variable.assign(stored[f"state{n}"])
        return stored["history"].tolist(), [stored[f"best{n}"] for n in range(len(network.weights))]
