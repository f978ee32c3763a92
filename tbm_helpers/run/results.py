"""A folder of results that always agree with each other.

`outputs.json` lists each model, figure and table with the models that it was made from. When a model changes,
everything that was made from it is withdrawn, so no report can mix an old network with a new one.
"""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tbm_helpers.errors import InputError
from tbm_helpers.storage import locked, read_json, read_own_table, write_json, write_table

if TYPE_CHECKING:
    import pandas as pd

NOTEBOOK = "TBM_NOTEBOOK"  # the environment variable that tells a headless kernel which notebook it runs
AGAIN = "again/"  # an output whose name starts with this keeps its notebook from counting as done
TABLES = ("predictions.csv", "results.csv")


def result_names(rows: pd.DataFrame) -> pd.Series:
    """What each row of those tables is saved as: `model2`, or `model2_shuffled` where its labels were."""
    return rows.model.where(rows["labels"] == "true", rows.model + "_" + rows["labels"])


@dataclass(frozen=True)
class Results:
    folder: Path

    def read(self, name: str) -> dict[str, Any]:
        """`outputs`, `attempts` or `notebooks`."""
        path = self.folder / f"{name}.json"
        return dict(read_json(path)) if path.exists() else {}

    def update(self, name: str, entries: Mapping[str, Any]) -> None:
        with self._lock():
            kept = {key: value for key, value in self.read(name).items() if key not in entries}
            write_json(self.folder / f"{name}.json", kept | dict(entries))

    def keys(self) -> dict[str, str]:
        """A digest of each output that is there in full."""
        outputs = self.read("outputs").items()
        return {
            name: about["key"] for name, about in outputs if all((self.folder / p).exists() for p in about["paths"])
        }

    def networks(self) -> dict[str, Any]:
        return {name: about for name, about in self.read("outputs").items() if "settings" in about}

    def rows(self, table: str, names: Collection[str]) -> pd.DataFrame:
        rows = read_own_table(self.folder / table)
        return rows[result_names(rows).isin(list(names))].reset_index(drop=True)

    @contextmanager
    def replacing(
        self, name: str, key: str, sources: Mapping[str, str | None], paths: Sequence[str], **about: Any
    ) -> Iterator[None]:
        """Write an output's `paths` inside this block. `sources` has the key of each model that it was made from."""
        with self._lock():
            keys = self.keys()
            if changed := [source for source in sources if keys.get(source) != sources[source]]:
                raise InputError(
                    f"{changed[0]} has changed since this notebook used it. Run the notebook from its top."
                )
            self.withdraw([name], with_dependents=keys.get(name) != key)
            self._remove(paths)
            yield
            entry = {"key": key, "sources": list(sources), "paths": list(paths), "written": time.time_ns()}
            self.update("outputs", {name: entry | {"notebook": os.environ.get(NOTEBOOK)} | about})

    def add_rows(self, table: str, rows: pd.DataFrame) -> None:
        import pandas as pd

        if (path := self.folder / table).exists():
            earlier = read_own_table(path)
            rows = pd.concat([earlier[~result_names(earlier).isin(result_names(rows))], rows])
        write_table(path, rows.sort_values(["model", "split", "labels"], ascending=[True, False, False], kind="stable"))

    def withdraw(self, names: Collection[str], with_dependents: bool = True) -> None:
        """Remove outputs. The store still has any network among them."""
        with self._lock():
            outputs = self.read("outputs")
            gone = {name: outputs.pop(name) for name in names if name in outputs}
            if gone:
                write_json(self.folder / "outputs.json", outputs)
            self._remove([path for about in gone.values() for path in about["paths"]])
            if scored := [name for name, about in gone.items() if about["key"]]:
                for path in filter(Path.exists, (self.folder / table for table in TABLES)):
                    rows = read_own_table(path)
                    write_table(path, rows[~result_names(rows).isin(scored)])
            dependents = [name for name, about in outputs.items() if set(names) & set(about["sources"])]
            if with_dependents and dependents:
                self.withdraw(dependents)

    def _remove(self, paths: Sequence[str]) -> None:
        for path in (self.folder / path for path in paths):
            if not path.resolve().is_relative_to(self.folder.resolve()):
                raise InputError(f"{path} lies outside {self.folder}. Give each output a plain name.")
            if path.is_dir():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)

    def _lock(self) -> AbstractContextManager[object]:
        self.folder.mkdir(parents=True, exist_ok=True)
        return locked(self.folder / ".results.lock")
