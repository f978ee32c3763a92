"""The paper's Tables 1 and 2, for any cohort."""

import pandas as pd

from tbm_helpers import paper
from tbm_helpers.data.cohort import groups_in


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
        for group in groups_in(people)
        if len(members := people[people.diagnosis == group])
    )


def beside_the_paper(ours: pd.DataFrame, model: str) -> pd.DataFrame:
    """`demographics` above the paper's Table 1 (model1) or Table 2 (model2), written as the paper writes them."""
    theirs = pd.DataFrame({"group": group, **row._asdict()} for group, row in paper.COHORTS[model].items())
    title = f"the paper's Table {1 if model == 'model1' else 2}"
    return pd.DataFrame(
        {
            "cohort": cohort,
            "group": row.group,
            "people": row.subjects,
            "share": f"{row.subjects / table.subjects.sum():.0%}",
            "age (years)": "" if pd.isna(row.age_sd) else f"{row.age_mean:.1f} ± {row.age_sd:.1f}",
            "men / women": f"{row.male} / {row.female}" if row.male + row.female else "",
        }
        for cohort, table in (("this cohort", ours), (title, theirs))
        for row in table.itertuples()
    )
