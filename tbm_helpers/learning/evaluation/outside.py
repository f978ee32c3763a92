"""External validation: scoring a run's model on people from another cohort."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from tbm_helpers.data.files.layouts import with_labels
from tbm_helpers.data.labels.choosing import conflicts, unknown_codes
from tbm_helpers.data.labels.matching import Findings, match_table
from tbm_helpers.data.labels.people import scan_table
from tbm_helpers.data.labels.rows import read_labels
from tbm_helpers.data.sources.objects import layout_of_files
from tbm_helpers.errors import InputError
from tbm_helpers.learning.evaluation.held_out import predicted_classes
from tbm_helpers.learning.evaluation.metrics import score
from tbm_helpers.reading import Reading


def label_scans(
    sources: Sequence[str], labels: str | Path | None, reading: Reading, groups: Sequence[str]
) -> pd.DataFrame:
    """A row for each source with what the table says of it, read in the model's `groups`."""
    if labels is None:
        return pd.DataFrame({"path": sources})
    if not reading.groups and not set(groups) <= {"CN", "MCI", "AD"}:
        reading = reading.model_copy(update={"groups": ",".join(groups)})
    paths, findings = [Path(source).absolute() for source in sources], Findings()
    layout = with_labels(layout_of_files(paths), labels)
    table = read_labels(layout.table or labels, reading)
    matches = match_table(layout, table, reading, findings)
    if problems := findings.problems + conflicts(matches, table.source) + unknown_codes(matches, table.source):
        raise InputError("\n".join(problems))
    return scan_table(matches).drop_duplicates("path").set_index("path").reindex(list(map(str, paths)))


def score_outside(
    table: pd.DataFrame, model: str = "recommended", bootstraps: int = 2000, seed: int = 0
) -> pd.DataFrame:
    """Scores with intervals for `predict_scans`' table with labels, one answer per person.

    Anyone who was in the training data is left out. The `note` column counts them, and scans with no usable label.
    """
    if "diagnosis" not in table:
        raise InputError("These predictions have no diagnoses to score against. Give --labels.")
    known = table.participant_id.isin(table.participant_id[table.reindex(columns=["in_training"]).in_training.eq(True)])
    reasons = {
        "could not be registered": table.failed != "",
        "are of people in the training data": known & table.participant_id.notna(),
        "have no diagnosis that the model knows": ~table.diagnosis.isin(predicted_classes(table)),
    }
    kept, left_out = pd.Series(True, table.index), []
    for reason, applies in reasons.items():
        left_out += [f"{(kept & applies).sum()} {reason}"] if (kept & applies).any() else []
        kept &= ~applies
    note = f"{kept.sum()} of {len(table)} scans were scored{''.join(f'; {each}' for each in left_out)}."
    if table.diagnosis[kept].nunique() < 2:
        raise InputError(f"Scoring needs new people from two groups or more, but {note} Give other people's scans.")
    if absent := [group for group in predicted_classes(table) if group not in set(table.diagnosis[kept])]:
        note += f" Nobody among them has {' or '.join(absent)}, so scores that need every group are undefined."
    about = {"model": model, "split": "subject", "labels": "true", "fold": 0, "level": "subject", "leaked": False}
    answers = table[kept].filter(regex="^(p_|share_|participant_id$|diagnosis$)").astype({"diagnosis": str})
    return score(answers.assign(**about), bootstraps, seed).assign(note=note)
