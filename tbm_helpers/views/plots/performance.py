"""Figures of how a model learnt and what it answered, the two splits side by side."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from tbm_helpers import paper
from tbm_helpers.learning.evaluation.held_out import class_numbers, predicted_classes, probabilities
from tbm_helpers.learning.evaluation.metrics import at_level
from tbm_helpers.learning.splits import Split
from tbm_helpers.learning.training.trained import kept_epoch
from tbm_helpers.views.scores import split_title
from tbm_helpers.views.style import GROUP_COLOURS, SPLIT_COLOURS, new_figure


def _panels(figure: Figure, predictions: pd.DataFrame) -> Iterator[tuple[Axes, pd.DataFrame]]:
    parts = predictions.groupby("split", sort=False)
    for axes, (split, tested) in zip(figure.subplots(1, len(parts), squeeze=False)[0], parts, strict=True):
        people = tested.groupby("participant_id").leaked.any()
        axes.set_title(split_title(str(split), people.sum(), len(people)).replace(": ", "\n"), fontsize=10)
        yield axes, tested


def plot_learning(name: str, curves: Mapping[Split, pd.DataFrame], origin: str) -> Figure:
    """Loss and accuracy by epoch, a line per fold, with a dot on the epoch that validation chose."""
    figure = new_figure(origin, 9, 5.5, f"{name}: learning curves")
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
    grid[1, 0].set_ylabel("accuracy per slice")
    grid[1, 0].yaxis.set_major_formatter(PercentFormatter(1))
    return figure


def plot_confusion(predictions: pd.DataFrame, origin: str, level: str = "slice") -> Figure:
    from sklearn.metrics import ConfusionMatrixDisplay

    figure = new_figure(origin, 8, 4.2, f"{predictions.model.iloc[0]}: test {level}s by diagnosis and answer")
    groups = np.array(predicted_classes(predictions))
    for axes, tested in _panels(figure, predictions):
        rows = at_level(tested, level)
        answers = groups[probabilities(rows).argmax(axis=1)]
        look = {"cmap": "Greys", "colorbar": False, "values_format": "d", "im_kw": {"vmin": 0}}
        ConfusionMatrixDisplay.from_predictions(rows.diagnosis, answers, labels=groups, ax=axes, **look)
        axes.set(xlabel="answer", ylabel="diagnosis")
    return figure


def plot_roc(predictions: pd.DataFrame, origin: str, level: str = "slice") -> Figure:
    from sklearn.metrics import RocCurveDisplay

    figure = new_figure(origin, 8, 4.6, f"{predictions.model.iloc[0]}: each group against the rest, per {level}")
    for axes, tested in _panels(figure, predictions):
        rows = at_level(tested, level)
        for group in predicted_classes(rows):
            look = {"name": group, "ax": axes, "curve_kwargs": {"color": GROUP_COLOURS[group]}}
            RocCurveDisplay.from_predictions(rows.diagnosis == group, rows[f"p_{group}"], **look)
        axes.plot([0, 1], [0, 1], ":", color="0.5")
        axes.set(xlabel="1 − specificity", ylabel="sensitivity")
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


def plot_gaps(pairs: Mapping[str, tuple[pd.Series, pd.Series]], baseline: float, origin: str) -> Figure:
    """For each label, a score on new people above a score by slice, with the majority-class `baseline`."""
    figure = new_figure(origin, 9, 1.3 + 0.7 * len(pairs), "The same network, two ways to split")
    axes = figure.subplots()
    for y, (by_subject, by_slice) in enumerate(pairs.values()):
        draw_score(axes, y - 0.15, by_subject, "tested on new people")
        draw_score(axes, y + 0.15, by_slice, "split by slice")
        seen = f"{by_slice.leaked_subjects} of {by_slice.test_subjects} test subjects\nseen in training"
        axes.text(1.01, y + 0.15, seen, va="center", fontsize=8, color=SPLIT_COLOURS["slice"])
    majority = axes.axvline(baseline, linestyle=":", color="0.4", label="majority-class baseline")
    claimed = axes.axvline(paper.AXIAL_FLOOR, linestyle="--", color="black", linewidth=1, label="the paper's model 2")
    axes.set_yticks(range(len(pairs)), list(pairs))
    axes.set(xlim=(0, 1), ylim=(len(pairs) - 0.5, -0.5), xlabel="accuracy per slice, with 95% interval")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    handles = [*axes.containers[:2], majority, claimed]
    axes.legend(handles=handles, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False, fontsize=8)
    return figure


def plot_runs(results: pd.DataFrame) -> Figure:
    """`tbm compare`: each model's balanced accuracy in each run, split by subject, with one answer per person."""
    rows = results.query("split == 'subject' and labels == 'true' and level == 'subject'")
    rows = rows[(rows.metric == "balanced_accuracy") & ~rows.model.str.endswith("largest_class")]
    models, runs = pd.Index(sorted(set(rows.model))), rows.groupby("run", sort=False)
    figure = new_figure(" and ".join(rows.data.unique()), 8, 1.8 + 0.2 * len(models) * len(runs), "Split by subject")
    axes = figure.subplots()
    for n, (run, own) in enumerate(runs):
        y = models.get_indexer(own.model) + 0.7 * ((n + 0.5) / len(runs) - 0.5)
        spread = [own.value - own.ci_low, own.ci_high - own.value]
        axes.errorbar(own.value, y, xerr=spread, fmt="osD^v"[n % 5], capsize=2, label=str(run).replace("$", r"\$"))
    axes.set_yticks(range(len(models)), models, parse_math=False)
    axes.set(xlim=(0, 1), ylim=(len(models) - 0.5, -0.5), xlabel="balanced accuracy per person, with 95% interval")
    axes.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1))
    return figure
