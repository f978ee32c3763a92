"""Costly results, each kept under a digest of its own inputs, so that runs share them and none is ever stale."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tbm_helpers.storage import atomic, digest, locked


@dataclass(frozen=True)
class Store:
    """A folder of costly results, such as registrations and fits, that runs share."""

    folder: Path

    def place(self, kind: str, inputs: Any) -> Path:
        """The folder of the result that these JSON-like inputs give. It exists once that result is complete."""
        return self.folder / kind / digest(inputs)

    def keep(self, kind: str, inputs: Any, make: Callable[[Path], object]) -> Path:
        """The result's folder. If it is missing, `make` fills an empty one while other processes wait."""
        place = self.place(kind, inputs)
        if not place.exists():
            place.parent.mkdir(parents=True, exist_ok=True)
            with locked(place.with_suffix(".lock")):
                if not place.exists():
                    with atomic(place) as partial:
                        partial.mkdir()
                        make(partial)
        return place
