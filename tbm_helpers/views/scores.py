"""Tables and sentences that set the two splits side by side."""

import pandas as pd

from tbm_helpers import paper
from tbm_helpers.learning.evaluation.metrics import in_words, pick

SEEN = "test subjects seen in training"


def headline(results: pd.DataFrame) -> pd.DataFrame:
    """A row per paper model that `results` holds: accuracy per slice, as the paper counts it, under both splits."""
    rows = []
    for name in (name for name in paper.MODELS if name in set(results.model)):
        leaky = pick(results, name, "slice")
        baseline = f"{name}_largest_class"
        rows.append(
            {
                "model": name,
                "by subject": in_words(pick(results, name)),
                "majority-class baseline": f"{pick(results, baseline).value:.0%}"
                if baseline in set(results.model)
                else "",
                "by slice (leaks)": in_words(leaky),
                SEEN: f"{leaky.leaked_subjects} of {leaky.test_subjects}",
                "the paper": paper.MODELS[name].accuracy,
            }
        )
    return pd.DataFrame(rows)


def summary(results: pd.DataFrame, level: str | None = None) -> pd.DataFrame:
    """The overall scores of every model, split and level in `results`."""
    table = _spread(results, "(?P<measure>accuracy|balanced_accuracy|auc)", level, ["labels", "level"])
    return table.drop(columns="labels") if set(table["labels"]) == {"true"} else table


def per_class(results: pd.DataFrame, level: str = "slice") -> pd.DataFrame:
    """Precision, recall (sensitivity), specificity and F1 for each group."""
    return _spread(results, r"(?P<measure>precision|recall|specificity|f1)_(?P<group>.+)", level, ["group"])


def pairs(results: pd.DataFrame) -> pd.DataFrame:
    """Each pair of groups, one answer per person."""
    table = _spread(results, r"(?P<measure>balanced_accuracy|auc)_(?P<pair>.+_vs_.+)", "subject", ["pair"])
    return table.assign(pair=table.pair.str.replace("_vs_", " vs "))


def with_interval(row: pd.Series) -> str:
    """A row of `results.csv` as text, with its 95% interval."""
    if pd.isna(row["value"]):
        return "undefined"
    if row["metric"].startswith(("auc", "brier", "f1")):
        return f"{row['value']:.2f} ({row['ci_low']:.2f} to {row['ci_high']:.2f})"
    return in_words(row)


def _spread(results: pd.DataFrame, metrics: str, level: str | None, index: list[str]) -> pd.DataFrame:
    """A column for each `measure` that the pattern finds among the metrics' names."""
    rows = results[results.level.eq(level or results.level)].reset_index(drop=True)
    rows = rows.join(rows.metric.str.extract(f"^{metrics}$")).dropna(subset="measure")
    rows[SEEN] = rows.leaked_subjects.astype(str) + " of " + rows.test_subjects.astype(str)
    keys = ["model", "split", SEEN, *index, "measure"]
    table = (
        rows.assign(text=rows.apply(with_interval, axis=1)).groupby(keys, sort=False).text.first().unstack(sort=False)
    )
    return table.rename(columns=spelt).rename_axis(columns=None).reset_index()


def spelt(metric: str) -> str:
    return metric.replace("_", " ").replace("auc", "AUC").replace("f1", "F1")


def answer(results: pd.DataFrame, model: str) -> str:
    """One model's result in a few sentences."""
    honest, leaky = pick(results, model), pick(results, model, "slice")
    people = pick(results, model, level="subject", metric="balanced_accuracy")
    chance = 1 / results.metric[results.metric.str.startswith("recall_")].nunique()
    against = "lies above" if people.ci_low > chance else "lies below" if people.ci_high < chance else "includes"
    return (
        f"**Split by subject, slice-level accuracy is {in_words(honest)}** ({honest.data}, {honest.test_subjects} "
        f"test subjects). The majority-class baseline is {pick(results, f'{model}_largest_class').value:.0%}. "
        f"Subject-level balanced accuracy is {in_words(people)}; "
        f"its interval {against} chance ({chance:.0%}).\n\n"
        f"Split by slice, accuracy is {in_words(leaky)}, but {leaky.leaked_subjects} of those {leaky.test_subjects} "
        f"test subjects were seen in training. The paper reports {paper.MODELS[model].accuracy}.\n\n{honest.note}"
    )


def side_by_side(results: pd.DataFrame) -> pd.DataFrame:
    """`tbm compare`: a column per run, with each model's main scores by subject, and the paper's measure by slice."""
    per_person = results.eval("split == 'subject' and level == 'subject' and metric in ['balanced_accuracy', 'auc']")
    papers = results.model.isin(list(paper.MODELS)) & results.eval("level == 'slice' and metric == 'accuracy'")
    rows = results[(per_person | papers) & (results["labels"] == "true") & ~results.model.str.endswith("largest_class")]
    rows = rows.assign(score=rows.metric.map(spelt) + " per " + rows.level, text=rows.apply(with_interval, axis=1))
    table = rows.pivot(index=["model", "split", "score"], columns="run", values="text")
    return table.reindex(columns=results.run.unique()).rename_axis(columns=None).fillna("")
