"""A quiz: guess a person's group from their map."""

from functools import partial

import ipywidgets as ui
import numpy as np
from PIL import Image
from scipy.special import bdtrc

from tbm_helpers.data.cohort import Cohort
from tbm_helpers.data.grid import AXES
from tbm_helpers.views.style import group_colours
from tbm_helpers.views.widgets.brain import LANDMARKS, Anatomy
from tbm_helpers.views.widgets.canvas import INK
from tbm_helpers.views.widgets.colours import LOG_JACOBIAN
from tbm_helpers.views.widgets.layers import Layer, Layers
from tbm_helpers.views.widgets.panel import Panel, row

ROUND = 10  # people


def quiz(cohort: Cohort, seed: int | None = None) -> "Quiz":
    """Guess the group from a map, then see the answer and the score. Only a seed gives the same people twice."""
    return Quiz(cohort, seed)


class Quiz(Panel):
    def __init__(self, cohort: Cohort, seed: int | None) -> None:
        super().__init__()
        self.cohort, self.brain, self.layers = cohort, Anatomy(cohort), Layers(cohort)
        self._rng, self._cuts = np.random.default_rng(seed), self._choose_cuts()
        self.answers = {group: ui.Button(description=group) for group in cohort.groups}
        self.next = ui.Button(description="Next person", button_style="primary")
        self.again = ui.Button(description="Start again")
        for group, button in self.answers.items():
            self.watch(button, then=partial(self._guess, group))
        self.watch(self.next, then=self._advance)
        self.watch(self.again, then=self._deal)
        self._deal()
        self.start(self.picture, row(*self.answers.values(), self.next, self.again), self.readout)

    def _deal(self) -> None:
        """Draw the groups as evenly as a round allows, so that always naming the largest earns no more than chance."""
        people, groups = self.cohort.people.diagnosis, self._rng.permutation(self.cohort.groups)
        shuffled = [self._rng.permutation(people.index[people == group]) for group in groups]
        in_turn = [person for people_of_a_turn in zip(*shuffled, strict=False) for person in people_of_a_turn]
        self.deck = people.loc[self._rng.permutation(in_turn[:ROUND])]
        self.guesses: list[str] = []
        self.turn = 0
        self._enable()

    def _choose_cuts(self) -> list[tuple[int, int]]:
        hippocampus, ventricle = (self.brain.landmark(name) for name in LANDMARKS[::2])
        if hippocampus[2] == ventricle[2]:
            heights = np.flatnonzero(self.brain.mask.any(axis=(0, 1)))
            return [(2, int(heights[int(share * len(heights))])) for share in (0.3, 0.5, 0.7)]
        return [(1, hippocampus[1]), (2, hippocampus[2]), (2, ventricle[2])]

    @property
    def answered(self) -> bool:
        return len(self.guesses) > self.turn

    def _guess(self, group: str) -> None:
        if not self.answered:
            self.guesses.append(group)
        self._enable()

    def _advance(self) -> None:
        if self.answered and self.turn + 1 < len(self.deck):
            self.turn += 1
        self._enable()

    def _enable(self) -> None:
        for button in self.answers.values():
            button.disabled = self.answered
        self.next.disabled = not self.answered or len(self.guesses) == len(self.deck)

    def draw(self) -> tuple[Image.Image, list[str]]:
        layer, truth = self.layers.person(self.deck.index[self.turn]), self.deck.iloc[self.turn]
        panes = self.brain.panes([axis for axis, _ in self._cuts])
        label = f"Person {self.turn + 1} of {len(self.deck)}: {truth if self.answered else '?'}"
        colour = group_colours(self.cohort.groups)[truth] if self.answered else INK
        canvas = self.brain.sheet(panes, self.cohort.origin, label, layer.scale, colour)
        for pane, (axis, index) in zip(panes, self._cuts, strict=True):
            self.brain.draw(canvas, pane, index, layer, layer.scale, opacity=0.9)
            mm = round(self.cohort.grid.positions_mm(axis)[index])
            canvas.heading(pane.banner, axis, f"{AXES[axis]}, {'xyz'[axis]} = {mm} mm")
        if not self.answered:
            return canvas.image, ["Which group is this person in?", self._score()]
        verdict = f"Right: {truth}." if self.guesses[-1] == truth else f"No: {truth}, not {self.guesses[-1]}."
        return canvas.image, [" ".join([verdict, *self._clues(layer)]), self._score(), *self._luck()]

    def _score(self) -> str:
        count, chance = len(self.guesses), 1 / len(self.answers)
        if not count:
            return f"The groups are equally likely, so guessing scores {chance:.0%}."
        right = int((self.deck.iloc[:count] == self.guesses).sum())
        luck = bdtrc(right - 1, count, chance)
        often = "under 1%" if luck < 0.01 else f"{luck:.0%}"
        return (
            f"{'Final score' if count == len(self.deck) else 'Score'}: {right} of {count} ({right / count:.0%}). "
            f"Guessing scores {chance:.0%}, and does at least this well {often} of the time."
        )

    def _luck(self) -> list[str]:
        """After a round: how often guessing gets half of it right, and the score that guessing seldom reaches."""
        size = len(self.deck)
        if len(self.guesses) < size:
            return []
        half, luck = (size + 1) // 2, bdtrc(np.arange(-1, size), size, 1 / len(self.answers))
        rare = f", and {np.argmax(luck < 0.05)} or more under 5% of the time" if luck[-1] < 0.05 else ""
        return [f"Guessing gets {half} or more of {size} right {luck[half]:.0%} of the time{rare}."]

    def _clues(self, layer: Layer) -> list[str]:
        """The volumes that a practised eye would have looked at."""
        clues = []
        for title, names in (("Hippocampus", LANDMARKS[:2]), ("Lateral ventricles", LANDMARKS[2:])):
            if layer.scale.units == LOG_JACOBIAN and set(names) <= set(self.brain.regions):
                logs = np.concatenate([layer.values[box][inside] for inside, box in map(self.brain.inside, names)])
                clues.append(f"{title}: {layer.scale.words(np.log(np.exp(logs).mean()))}.")
        return clues
