"""Setting attempts and runs side by side: the settings that differ, and the scores."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from tbm_helpers.errors import InputError
from tbm_helpers.learning.evaluation.metrics import in_words
from tbm_helpers.learning.training.trained import Trained, kept_epoch
from tbm_helpers.run.folder import RunFolder
from tbm_helpers.run.results import Results
from tbm_helpers.settings import Settings
from tbm_helpers.storage import read_own_table


def summarise(trained: Trained, results: pd.DataFrame) -> dict[str, Any]:
    """What is remembered of a network after a later attempt has taken its place."""
    by_subject = [fit.history for fit in trained.fits if fit.split.unit == "subject"]
    scores = {}
    if by_subject:
        scores["validation score"] = (
            f"{pd.Series([kept_epoch(each).validation_score for each in by_subject]).mean():.0%}"
        )
    accuracies = results[(results.metric == "accuracy") & (results.level == trained.predictions.level.iloc[0])]
    scores |= {f"test accuracy by {row.split}": in_words(row) for _, row in accuracies.iterrows()}
    return {"settings": trained.settings, "scores": scores, "seconds": sum(each.seconds.sum() for each in by_subject)}


def differing(rows: Sequence[dict[str, Any]]) -> pd.DataFrame:
    """The columns in which these rows are not all alike, as text."""
    table = pd.DataFrame([{name: str(value) for name, value in row.items()} for row in rows]).fillna("")
    return table.loc[:, table.nunique() > 1]


def attempts(name: str, folders: Sequence[Results]) -> pd.DataFrame:
    """A row per attempt, ending with the latest."""
    found: dict[str, Any] = {}
    for key, attempt in (entry for folder in folders for entry in folder.read("attempts").items()):
        if key.split()[0] == name:
            found.pop(key, None)
            found[key] = attempt
    labels = [*(f"earlier {n}" for n in range(1, len(found))), "this one"]
    settings, scores = ([attempt[part] for attempt in found.values()] for part in ("settings", "scores"))
    return differing(settings).join(pd.DataFrame(scores)).set_axis(pd.Index(labels, name="attempt"))


def compare_runs(folders: Sequence[str | Path]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The settings in which runs differ, a column per run; and their rows of `results.csv`, with a `run` column."""
    paths = list(dict.fromkeys(Path(folder).expanduser() for folder in folders))
    if len(paths) < 2:
        raise InputError("Give two or more different runs to compare.")
    names = [path.resolve().name for path in paths]
    names = names if len(set(names)) == len(names) and "lab" not in names else list(map(str, paths))
    settings, networks, results = [], [], []
    for name, path in zip(names, paths, strict=True):
        home = RunFolder.holding(path)
        settings.append(Settings(**home.chosen).identity() | {"data's content": home.record["inputs"]["fingerprint"]})
        if not (path / "results.csv").exists():
            raise InputError(f"{path}: it has no results.csv yet. Run its notebooks 05 to 07, or name its lab folder.")
        results.append(read_own_table(path / "results.csv").assign(run=name))
        networks.append({model: about["settings"] for model, about in Results(path).networks().items()})
    tables = [differing(settings)]
    for model in [model for model in networks[0] if all(model in each for each in networks)]:
        # A notebook may have changed a network or its training, which the run's own settings don't show.
        own = differing([each[model] for each in networks])
        said = [name for name in own if name in tables[0] and own[name].equals(tables[0][name])]
        tables.append(own.drop(columns=said).add_prefix(f"{model}: "))
    return pd.concat(tables, axis=1).set_axis(names).T, pd.concat(results, ignore_index=True)
