"""Figures of how a model learnt and what it answered, the two splits side by side."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tbm_helpers import paper
from tbm_helpers.learning.evaluation.held_out import class_numbers, predicted_classes, probabilities
from tbm_helpers.learning.evaluation.metrics import at_level, pick
from tbm_helpers.learning.training.fitting import Fit
from tbm_helpers.views.scores import split_title
from tbm_helpers.views.style import GROUP_COLOURS, SPLIT_COLOURS, new_figure


def _panels(figure: Figure, predictions: pd.DataFrame) -> Iterator[tuple[Axes, pd.DataFrame]]:
    parts = predictions.groupby("split", sort=False)
    for axes, (split, tested) in zip(figure.subplots(1, len(parts), squeeze=False)[0], parts, strict=True):
        people = tested.groupby("participant_id").leaked.any()
        axes.set_title(split_title(str(split), people.sum(), len(people)).replace(": ", "\n"), fontsize=10)
        yield axes, tested


def plot_learning(fits: Sequence[Fit], origin: str) -> Figure:
    """Loss and accuracy by epoch, a line per fold, with a dot on the epoch that validation chose."""
    figure = new_figure(origin, 9, 5.5, f"{fits[0].task.name}: learning curves")
    units = list(dict.fromkeys(fit.task.split.unit for fit in fits))
    grid = figure.subplots(2, len(units), sharex=True, sharey="row", squeeze=False)
    for fit in fits:
        unit, curves = fit.task.split.unit, fit.history
        kept = curves.validation_merit[::-1].idxmax()
        for axes, name in zip(grid[:, units.index(unit)], ("loss", "accuracy"), strict=True):
            axes.plot(curves.epoch, curves[name], ".--", color="0.5", markersize=3, label="training")
            axes.plot(curves.epoch, curves[f"validation_{name}"], color=SPLIT_COLOURS[unit], label="validation")
            axes.plot(curves.epoch[kept], curves[f"validation_{name}"][kept], "ko", markersize=5, label="epoch kept")
    for (top, bottom), unit in zip(grid.T, units, strict=True):
        top.set_title(f"split by {unit}" + " (leaks)" * (unit == "slice"))
        top.legend(handles=top.lines[:3], frameon=False)
        bottom.set(xlabel="epoch", ylim=(0, 1.02))
        bottom.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    grid[0, 0].set(ylabel="cross-entropy loss", ylim=(0, None))
    grid[1, 0].set_ylabel("accuracy per slice")
    grid[1, 0].yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def plot_confusion(predictions: pd.DataFrame, origin: str, level: str = "slice") -> Figure:
    figure = new_figure(origin, 8, 4.2, f"{predictions.model.iloc[0]}: test {level}s by diagnosis and answer")
    classes = predicted_classes(predictions)
    for axes, tested in _panels(figure, predictions):
        rows = at_level(tested, level)
        counts = np.zeros((len(classes), len(classes)), int)
        np.add.at(counts, (class_numbers(rows, classes), probabilities(rows).argmax(axis=1)), 1)
        shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
        axes.imshow(shares, cmap="Greys", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, f"{count}\n{shares[row, column]:.0%}", ha="center", va="center", color=colour)
        axes.set_xticks(range(len(classes)), classes)
        axes.set_yticks(range(len(classes)), classes)
        axes.set(xlabel="answer", ylabel="diagnosis")
    return figure


def plot_roc(predictions: pd.DataFrame, origin: str, level: str = "slice") -> Figure:
    from sklearn.metrics import auc, roc_curve

    figure = new_figure(origin, 8, 4.6, f"{predictions.model.iloc[0]}: each group against the rest, per {level}")
    for axes, tested in _panels(figure, predictions):
        rows = at_level(tested, level)
        for group in predicted_classes(rows):
            false, true, _ = roc_curve(rows.diagnosis == group, rows[f"p_{group}"])
            axes.plot(false, true, color=GROUP_COLOURS[group], label=f"{group}, AUC {auc(false, true):.2f}")
        axes.plot([0, 1], [0, 1], ":", color="0.5")
        axes.set(xlabel="1 − specificity", ylabel="sensitivity", aspect=1)
        axes.legend(loc="lower right", frameon=False)
    return figure


def plot_calibration(predictions: pd.DataFrame, origin: str) -> Figure:
    """How often a diagnosis holds against the probability that it was given, one answer per person."""
    from sklearn.calibration import calibration_curve

    figure = new_figure(origin, 6, 4.8, "Calibration, one answer per person")
    axes = figure.subplots()
    for (model, tested), marker in zip(predictions.groupby("model", sort=False), "osD^v<>P*X", strict=False):
        people = at_level(tested, "subject")
        classes = predicted_classes(people)
        holds = np.eye(len(classes))[class_numbers(people, classes)]
        seen, given = calibration_curve(holds.ravel(), probabilities(people).ravel(), n_bins=5, strategy="quantile")
        axes.plot(given, seen, marker=marker, label=model)
    axes.plot([0, 1], [0, 1], ":", color="0.5")
    axes.set(xlabel="probability given to a diagnosis (fifths of the answers)", ylabel="share that had it", aspect=1)
    axes.legend(frameon=False)
    return figure


def draw_score(axes: Axes, y: float, row: pd.Series, label: str | None = None) -> None:
    """A score with its interval, in its split's colour and marker."""
    spread = [[row["value"] - row.ci_low], [row.ci_high - row["value"]]]
    marker = "o" if row.split == "subject" else "s"
    axes.errorbar(row["value"], y, xerr=spread, fmt=marker, color=SPLIT_COLOURS[row.split], capsize=3, label=label)


def plot_ranking(results: pd.DataFrame, origin: str, metric: str = "balanced_accuracy") -> Figure:
    """Models under the split by subject, one answer per person, best first."""
    rows = results.query("split == 'subject' and labels == 'true' and level == 'subject' and metric == @metric")
    rows = rows.sort_values("value")
    classes = results.metric[results.metric.str.startswith("recall_")].nunique()
    figure = new_figure(origin, 8, 1.5 + 0.32 * len(rows), "Split by subject, one answer per person")
    axes = figure.subplots()
    for y, (_, row) in enumerate(rows.iterrows()):
        draw_score(axes, y, row)
    axes.axvline(
        0.5 if metric.startswith("auc") or "_vs_" in metric else 1 / classes, linestyle=":", color="0.4", label="chance"
    )
    axes.set_yticks(range(len(rows)), rows.model, parse_math=False)
    axes.set(xlim=(0, 1), xlabel=f"{metric.replace('_', ' ').replace('auc', 'AUC')}, with 95% interval")
    axes.legend(loc="lower right", frameon=False)
    return figure


def plot_audit(results: pd.DataFrame, origin: str) -> Figure:
    """The audit in one picture: each model and the shuffled control under both splits, and the strangers."""
    lines = [(f"{name}\n{about.title}", name, "true") for name, about in paper.MODELS.items()]
    lines += [("model2, diagnoses\nshuffled between people", "model2", "shuffled")]
    pairs = [
        (text, pick(results, name, labels=kind), pick(results, name, "slice", labels=kind))
        for text, name, kind in lines
    ]
    text = "model2 trained by slice,\ntested on strangers too"
    pairs.append((text, pick(results, "model2_strangers"), pick(results, "model2_familiar", "slice")))
    figure = new_figure(origin, 9, 4.8, "The same network, two ways to split")
    axes = figure.subplots()
    for y, (_, honest, leaky) in enumerate(pairs):
        draw_score(axes, y - 0.15, honest, "tested on new people")
        draw_score(axes, y + 0.15, leaky, "split by slice")
        seen = f"{leaky.leaked_subjects} of {leaky.test_subjects} test subjects\nseen in training"
        axes.text(1.01, y + 0.15, seen, va="center", fontsize=8, color=SPLIT_COLOURS["slice"])
    largest = axes.axvline(
        pick(results, "model2_largest_class").value, linestyle=":", color="0.4", label="largest class"
    )
    claimed = axes.axvline(paper.AXIAL_FLOOR, linestyle="--", color="black", linewidth=1, label="the paper's model 2")
    axes.set_yticks(range(len(pairs)), [text for text, _, _ in pairs])
    axes.set(xlim=(0, 1), ylim=(len(pairs) - 0.5, -0.5), xlabel="accuracy per slice, with 95% interval")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    handles = [*axes.containers[:2], largest, claimed]
    axes.legend(handles=handles, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False, fontsize=9)
    return figure


def plot_leak(leak: pd.DataFrame, origin: str) -> Figure:
    """`leakage.leak_by_spacing`'s table: lines for the axial slices, and points for the medial ones."""
    figure = new_figure(origin, 8, 4, "Nearest neighbour: the leak against slice spacing")
    axial, medial = figure.subplots(1, 2, sharey=True, width_ratios=(5, 1))
    styles = {
        "accuracy_by_slice": ("s-", SPLIT_COLOURS["slice"], "accuracy, split by slice"),
        "matched_own_person": ("^--", "0.4", "nearest slice is the same person's"),
        "accuracy_by_subject": ("o-", SPLIT_COLOURS["subject"], "accuracy, split by subject"),
    }
    for column, (line, colour, label) in styles.items():
        axial.plot("spacing_mm", column, line, data=leak[leak.view == "axial"], color=colour, label=label)
        medial.plot(0, leak[column].iloc[-1], line, color=colour)
    axial.set(xlabel="distance between axial slices (mm)", ylim=(-0.03, 1.03), ylabel="share of test slices")
    axial.yaxis.set_major_formatter(PercentFormatter(1))
    axial.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.6, 1), ncols=3, fontsize=8)
    medial.set_xticks([0], ["3 medial slices"])
    return figure
