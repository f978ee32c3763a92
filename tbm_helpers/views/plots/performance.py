"""Figures of how a model learnt and what it answered, the two splits side by side."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tbm_helpers.learning.evaluation.held_out import class_numbers, leanings, predicted_classes, probabilities
from tbm_helpers.learning.evaluation.metrics import at_level
from tbm_helpers.learning.splits import Split
from tbm_helpers.learning.training.trained import kept_epoch
from tbm_helpers.views.scores import spelt
from tbm_helpers.views.style import OKABE_ITO, SPLIT_COLOURS, group_colours, new_figure


def _panels(figure: Figure, predictions: pd.DataFrame) -> Iterator[tuple[Axes, pd.DataFrame]]:
    parts = predictions.groupby("split", sort=False)
    for axes, (split, tested) in zip(figure.subplots(1, len(parts), squeeze=False)[0], parts, strict=True):
        people = tested.groupby("participant_id").leaked.any()
        axes.set_title(f"split by {split}\n{people.sum()} of {len(people)} test subjects seen in training", size=10)
        yield axes, tested


def plot_learning(name: str, curves: Mapping[Split, pd.DataFrame], origin: str) -> Figure:
    """Loss and accuracy by epoch, a line per fold, with a dot on the epoch that validation chose."""
    figure = new_figure(origin, 9, 5.5, f"Learning curves of {name}")
    units = list(dict.fromkeys(split.unit for split in curves))
    grid = figure.subplots(2, len(units), sharex=True, sharey="row", squeeze=False)
    for split, history in curves.items():
        kept, colour = kept_epoch(history), SPLIT_COLOURS[split.unit]
        for axes, measure in zip(grid[:, units.index(split.unit)], ("loss", "accuracy"), strict=True):
            axes.plot(history.epoch, history[measure], ".--", color="0.5", markersize=3, label="training")
            axes.plot(history.epoch, history[f"validation_{measure}"], color=colour, label="validation")
            axes.plot(kept.epoch, kept[f"validation_{measure}"], "ko", markersize=5, label="epoch kept")
    for (top, bottom), unit in zip(grid.T, units, strict=True):
        top.set_title(f"split by {unit}" + " (leaks)" * (unit == "slice"))
        top.legend(handles=top.lines[:3], frameon=False)
        bottom.set(xlabel="epoch", ylim=(0, 1.02))
        bottom.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    grid[0, 0].set(ylabel="cross-entropy loss", ylim=(0, None))
    grid[1, 0].set_ylabel("slice-level accuracy")
    grid[1, 0].yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def plot_confusion(predictions: pd.DataFrame, origin: str, level: str = "slice") -> Figure:
    """A confusion matrix for each split of one model's predictions, counting slices or subjects."""
    from sklearn.metrics import ConfusionMatrixDisplay

    figure = new_figure(origin, 8, 4.2, f"Confusion matrices of {predictions.model.iloc[0]}, in test {level}s")
    groups = np.array(predicted_classes(predictions))
    for axes, tested in _panels(figure, predictions):
        rows = at_level(tested, level)
        answers = groups[leanings(rows).argmax(axis=1)]
        look = {"cmap": "Greys", "colorbar": False, "values_format": "d", "im_kw": {"vmin": 0}}
        ConfusionMatrixDisplay.from_predictions(rows.diagnosis, answers, labels=groups, ax=axes, **look)
        axes.set(xlabel="predicted diagnosis", ylabel="true diagnosis")
    return figure


def plot_roc(predictions: pd.DataFrame, origin: str, level: str = "slice") -> Figure:
    """Each group's ROC curve against the rest, for each split of one model's predictions."""
    from sklearn.metrics import RocCurveDisplay

    figure = new_figure(origin, 8, 4.6, f"One-vs-rest ROC curves of {predictions.model.iloc[0]}, per {level}")
    for axes, tested in _panels(figure, predictions):
        rows = at_level(tested, level)
        for group in predicted_classes(rows):
            axes.set_prop_cycle(color=[group_colours(predicted_classes(rows))[group]])
            RocCurveDisplay.from_predictions(rows.diagnosis == group, rows[f"p_{group}"], name=group, ax=axes)
        axes.plot([0, 1], [0, 1], ":", color="0.5")
        axes.set(xlabel="1 − specificity", ylabel="sensitivity")
    return figure


def plot_calibration(predictions: pd.DataFrame, origin: str) -> Figure:
    """How often a diagnosis holds against the probability that it was given, one answer per person."""
    from sklearn.calibration import calibration_curve

    figure = new_figure(origin, 6, 4.8, "Calibration of the subject-level probabilities")
    axes = figure.subplots()
    for (model, tested), marker in zip(predictions.groupby("model", sort=False), "osD^v<>P*X", strict=False):
        people = at_level(tested, "subject")
        classes = predicted_classes(people)
        holds = np.eye(len(classes))[class_numbers(people, classes)]
        seen, given = calibration_curve(holds.ravel(), probabilities(people).ravel(), n_bins=5, strategy="quantile")
        axes.plot(given, seen, marker=marker, label=model)
    axes.plot([0, 1], [0, 1], ":", color="0.5")
    axes.set(xlabel="predicted probability (in five quantile bins)", ylabel="observed frequency", aspect=1)
    axes.legend(frameon=False)
    return figure


def plot_intervals(rows: pd.DataFrame, y: str, hue: str, origin: str, title: str, **axis: Any) -> Figure:
    """Each row's `value` from `ci_low` to `ci_high`: a line for each `y`, and a colour and marker for each `hue`.

    A `remark` column is written beside the rows. `axis` goes to `Axes.set`, as in `xlabel=...`.
    """
    lines, kinds = pd.Index(rows[y].unique()), rows.groupby(hue, sort=False)
    figure = new_figure(origin, 9, 1.7 + len(lines) * (0.12 + 0.2 * len(kinds)), title)
    axes = figure.subplots()
    for n, (kind, own) in enumerate(kinds):
        heights = lines.get_indexer(own[y]) + 0.7 * ((n + 0.5) / len(kinds) - 0.5)
        colour = SPLIT_COLOURS.get(kind, OKABE_ITO[n % len(OKABE_ITO)])
        label = f"split by {kind}" if hue == "split" else kind.replace("$", r"\$")
        spread = [own.value - own.ci_low, own.ci_high - own.value]
        axes.errorbar(own.value, heights, xerr=spread, fmt="osD^v"[n % 5], color=colour, capsize=2, label=label)
        for height, remark in zip(heights, own.get("remark", ()), strict=False):
            axes.text(1.01, height, remark, transform=axes.get_yaxis_transform(), va="center", size=8, color=colour)
    axes.set_yticks(range(len(lines)), lines, parse_math=False)
    axes.set(ylim=(len(lines) - 0.5, -0.5), **axis)
    axes.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, fontsize=9)
    return figure


def plot_ranking(results: pd.DataFrame, origin: str, metric: str = "balanced_accuracy", hue: str = "split") -> Figure:
    """Models under the split by subject, one answer per person, best first. The dotted line is chance."""
    rows = results.query("split == 'subject' and labels == 'true' and level == 'subject' and metric == @metric")
    groups = results.metric[results.metric.str.startswith("recall_")].nunique()
    title, xlabel = "Subject-level scores; the dotted line is chance", f"{spelt(metric)}, with 95% interval"
    figure = plot_intervals(
        rows.sort_values("value", ascending=False), "model", hue, origin, title, xlabel=xlabel, xlim=(0, 1)
    )
    figure.axes[0].axvline(0.5 if metric.startswith("auc") or "_vs_" in metric else 1 / groups, ls=":", color="0.4")
    return figure
