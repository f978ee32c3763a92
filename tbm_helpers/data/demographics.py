"""The paper's Tables 1 and 2, for any cohort."""

import pandas as pd

from tbm_helpers.data.cohort import GROUPS


def demographics(people: pd.DataFrame) -> pd.DataFrame:
    """A row per group: `group`, `subjects`, `age_mean`, `age_sd`, `male`, `female`. A person counts once."""
    people = people.drop_duplicates("participant_id")
    return pd.DataFrame(
        {
            "group": group,
            "subjects": len(members),
            "age_mean": members.age.mean(),
            "age_sd": members.age.std(),
            "male": int((members.sex == "M").sum()),
            "female": int((members.sex == "F").sum()),
        }
        for group in GROUPS
        if len(members := people[people.diagnosis == group])
    )
