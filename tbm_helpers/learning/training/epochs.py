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
from tbm_helpers.learning.training.backend import keras
from tbm_helpers.learning.training.classifier import predict
from tbm_helpers.learning.training.trained import kept_epoch
from tbm_helpers.settings import Training
from tbm_helpers.storage import atomic, write_table

Examples = tuple[np.ndarray, np.ndarray]  # pixels and class numbers
HISTORY = ["epoch", "loss", "accuracy", "validation_loss", "validation_accuracy", "validation_score", "seconds"]
WARM_UP = 0.1  # share of the steps over which the rate climbs
CHECKPOINT_BYTES_A_SECOND = 2e6  # the demo's networks are saved every ten seconds, and the paper's every five minutes


class Learner:
    """A compiled network that can be trained again and again from its starting state, without tracing it anew."""

    def __init__(self, network: Any) -> None:
        network.optimizer.build(network.trainable_variables)
        self.network, self._start = network, [variable.numpy() for variable in _state(network)]
        self._peak_rate, self._step = float(network.optimizer.learning_rate), _stepper(network)

    def train(self, train: Examples, validation: Examples, plan: Training, checkpoint: Path) -> pd.DataFrame:
        """Train the network, leave it at its `kept_epoch`, and return the learning curves.

        The whole state goes to `checkpoint` now and then, so a stopped fit ends exactly as an unbroken one would. The
        curves so far are written beside it, as CSV.
        """
        network, (pixels, labels) = self.network, train
        for variable, value in zip(_state(network), self._start, strict=True):
            variable.assign(value)
        _seed_random_layers(network, plan.training_seed)
        history, best = _restore(network, checkpoint)
        counts = np.bincount(labels)
        weights = (counts.mean() / counts if plan.class_weights else np.ones(len(counts))).astype(np.float32)
        columns = (np.asarray(pixels, np.float32), labels, weights[labels])
        on_device = [keras.ops.convert_to_tensor(column) for column in columns]
        size = sum(value.nbytes for value in self._start) + 4 * network.count_params()  # and the best weights
        saved = time.perf_counter()
        for epoch in range(len(history) + 1, plan.epochs + 1):
            started = time.perf_counter()
            learnt = self._epoch(on_device, epoch, plan)
            checked = _validate(network, validation, weights)
            history.loc[epoch] = [epoch, *learnt, *checked, time.perf_counter() - started]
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

    def _epoch(self, columns: list[Any], epoch: int, plan: Training) -> list[float]:
        """Go through the rows once, and return the loss and the accuracy."""
        order = np.random.default_rng([plan.training_seed, epoch]).permutation(len(columns[0]))
        batches = np.array_split(order, -(-len(order) // plan.batch_size))
        rates = self._peak_rate * cosine_shares(len(batches) * plan.epochs).reshape(plan.epochs, -1)[epoch - 1]
        self.network.reset_metrics()
        for rows, rate in zip(batches, rates, strict=True):
            if plan.cosine_decay:
                self.network.optimizer.learning_rate = rate
            self._step(rows, *columns)
        return [float(self.network.get_metrics_result().get(name, np.nan)) for name in ("loss", "accuracy")]


def _stepper(network: Any) -> Callable[..., None]:
    """A function that takes one training step on some rows of the pixels, labels and weights.

    Those stay on the device, and a step returns nothing, so the next one can be queued while a GPU works.
    """
    *picture, channels = network.input_shape[1:]
    on_tensorflow = keras.backend.backend() == "tensorflow"

    def step(rows: Any, *columns: Any) -> None:
        pixels, *rest = (keras.ops.take(column, rows, axis=0) for column in columns)
        batch = (keras.ops.stack([pixels] * channels, axis=-1), *rest)
        network.train_step(batch) if on_tensorflow else network.train_on_batch(*batch)

    if not on_tensorflow:
        return step
    import tensorflow as tf

    # This makes the metrics' variables, for which the step would be traced a second time.
    network.test_step((np.zeros((1, *picture, channels), np.float32), np.zeros(1, np.int64)))
    numbers = tf.TensorSpec([None], tf.int64)
    takes = [numbers, tf.TensorSpec([None, *picture]), numbers, tf.TensorSpec([None])]
    return tf.function(step, input_signature=takes, autograph=False, jit_compile=network.jit_compile)


def cosine_shares(steps: int) -> np.ndarray:
    """Each step's share of the peak learning rate: Keras' `CosineDecay` with a warm-up."""
    warm_up = max(1, int(WARM_UP * steps))
    climb = np.linspace(1 / warm_up, 1, warm_up, endpoint=False)
    return np.concatenate([climb, (1 + np.cos(np.linspace(0, np.pi, steps - warm_up, endpoint=False))) / 2])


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
