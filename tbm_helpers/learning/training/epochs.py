"""One network learning from one split, an epoch at a time. Test rows never reach this module.

`Model.fit` took up to 1.9 times as long as this loop on AlexNet, waiting for its input pipeline between epochs. Its
`BackupAndRestore` also leaves out the best epoch's weights and the history, which an exact resumption needs.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tbm_helpers.errors import InputError
from tbm_helpers.learning.slices import as_input
from tbm_helpers.learning.training.backend import keras
from tbm_helpers.learning.training.classifier import predict
from tbm_helpers.learning.training.trained import kept_epoch
from tbm_helpers.settings import Training
from tbm_helpers.storage import atomic, write_table

Examples = tuple[np.ndarray, np.ndarray]  # pixels and class numbers
HISTORY = ["epoch", "loss", "accuracy", "validation_loss", "validation_accuracy", "validation_score", "seconds"]
CHECKPOINT_BYTES_A_SECOND = (
    2e6  # so the demo's networks are saved every few seconds, and the paper's every five minutes
)
WARM_UP = 0.1  # share of the steps over which the rate climbs


def train(network: Any, train: Examples, validation: Examples, plan: Training, checkpoint: Path) -> pd.DataFrame:
    """Train a compiled network, leave it at its `kept_epoch`, and return the learning curves.

    The whole state goes to `checkpoint` now and then, so a stopped fit ends exactly as an unbroken one would. The
    curves so far are written beside it, as CSV.
    """
    pixels, labels = train
    steps = -(-len(labels) // plan.batch_size)
    if plan.cosine_decay:
        network.optimizer.learning_rate = _cosine(float(network.optimizer.learning_rate), steps * plan.epochs)
    network.optimizer.build(network.trainable_variables)
    _seed_random_layers(network, plan.training_seed)
    counts = np.bincount(labels)
    weights = (counts.mean() / counts if plan.class_weights else np.ones(len(counts))).astype(np.float32)
    step = _stepper(network, pixels, labels, weights[labels])
    history, best = _restore(network, checkpoint)
    size = sum(np.prod(variable.shape) * 4 for variable in (*_state(network), *network.weights))
    saved = time.perf_counter()
    for epoch in range(len(history) + 1, plan.epochs + 1):
        started = time.perf_counter()
        order = np.random.default_rng([plan.training_seed, epoch]).permutation(len(labels))
        network.reset_metrics()
        for rows in np.array_split(order, steps):
            step(rows)
        learnt = [network.get_metrics_result().get(name, np.nan) for name in ("loss", "accuracy")]
        history.loc[epoch] = [epoch, *learnt, *_validate(network, validation, weights), time.perf_counter() - started]
        if not np.isfinite(history.validation_loss[epoch]):
            raise InputError(f"Training diverged in epoch {epoch}. Lower the learning rate.")
        if kept_epoch(history).epoch == epoch:
            best = network.get_weights()
        if epoch < plan.epochs and time.perf_counter() - saved > size / CHECKPOINT_BYTES_A_SECOND:
            _save(network, checkpoint, history, best)
            saved = time.perf_counter()
        write_table(checkpoint.with_suffix(".csv"), history)
    network.set_weights(best)
    return history.astype({"epoch": int})


def _stepper(network: Any, *columns: np.ndarray) -> Callable[[np.ndarray], object]:
    """A function that takes one training step on some rows of the pixels, labels and weights.

    The data stay on the device, and a step returns nothing, so the next can be queued while a GPU works.
    """
    channels = network.input_shape[-1]
    pixels, labels, weights = columns
    if keras.backend.backend() != "tensorflow":
        return lambda rows: network.train_on_batch(as_input(pixels[rows], channels), labels[rows], weights[rows])
    import tensorflow as tf

    network.test_step(
        (as_input(pixels[:1], channels), labels[:1])
    )  # a step that made the metrics would be traced twice
    on_device = [tf.identity(column) for column in columns]

    @tf.function(input_signature=[tf.TensorSpec([None], tf.int64)], autograph=False, jit_compile=network.jit_compile)
    def step(rows: Any) -> None:
        pictures, *rest = (tf.gather(column, rows) for column in on_device)
        network.train_step((tf.stack([pictures] * channels, axis=-1), *rest))

    return step


def _cosine(peak: float, steps: int) -> Any:
    warm_up = max(1, int(WARM_UP * steps))
    decay = keras.optimizers.schedules.CosineDecay
    return decay(peak / warm_up, max(1, steps - warm_up), warmup_target=peak, warmup_steps=warm_up)


def _seed_random_layers(network: Any, seed: int) -> None:
    """Keras saves no dropout state, and draws a new one from Python's generator, which other threads may use."""
    states = (variable for variable in network.variables if variable.name == "seed_generator_state")
    for n, state in enumerate(states):
        state.assign([np.random.default_rng([seed, 0, n]).integers(2**31), 0])


def _validate(network: Any, validation: Examples, weights: np.ndarray) -> tuple[float, float, float]:
    """The loss, the accuracy, and the mean of accuracy and balanced accuracy."""
    pixels, labels = validation
    answers = predict(network, pixels)
    if answers.min() < 0 or np.abs(answers.sum(axis=1) - 1).max() > 0.05:
        raise InputError('The network gives no probabilities. End it in a layer with activation="softmax".')
    surprise = -np.log(np.maximum(answers[np.arange(len(labels)), labels], 1e-7))
    right = answers.argmax(axis=1) == labels
    balanced = np.mean([right[labels == label].mean() for label in np.unique(labels)])
    return float(np.average(surprise, weights=weights[labels])), float(right.mean()), float(right.mean() + balanced) / 2


def _state(network: Any) -> list[Any]:
    """Weights, dropout's random state and the optimiser's memory."""
    return [*network.variables, *network.optimizer.variables]


def _save(network: Any, checkpoint: Path, history: pd.DataFrame, best: list[np.ndarray]) -> None:
    arrays: dict[str, Any] = {f"state{n}": variable.numpy() for n, variable in enumerate(_state(network))}
    arrays |= {f"best{n}": weight for n, weight in enumerate(best)}
    with atomic(checkpoint) as partial:
        np.savez(partial, history=history.to_numpy(), **arrays)


def _restore(network: Any, checkpoint: Path) -> tuple[pd.DataFrame, list[np.ndarray]]:
    if not checkpoint.exists():
        return pd.DataFrame(columns=HISTORY, dtype=float), []
    with np.load(checkpoint) as stored:
        for n, variable in enumerate(_state(network)):
            variable.assign(stored[f"state{n}"])
        best = [stored[f"best{n}"] for n in range(len(network.weights))]
        return pd.DataFrame(stored["history"], range(1, len(stored["history"]) + 1), HISTORY), best
