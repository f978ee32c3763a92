"""From a map's values to colours and to words."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from matplotlib import colormaps

from tbm_helpers.views.style import CHANGE_CMAP

LOG_JACOBIAN = "log-Jacobian"
PLAIN_GREY = np.uint8(175)  # stands in for anatomy
_PERCENTS = (2, 5, 10, 20, 30, 50, 100, 200, 300)
_OPAQUE_FROM = 0.5  # of the limit
_SHARES = (0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2)


@cache
def _palette(name: str) -> np.ndarray:
    # An odd length gives "no change" a colour of its own.
    return colormaps[name](np.linspace(0, 1, 255), bytes=True)[:, :3].copy()


@dataclass(frozen=True)
class ColourScale:
    limit: float  # the value that gets the strongest colour
    units: str = LOG_JACOBIAN
    signed: bool = True
    hidden: float = 0  # the share of `limit` below which values get no colour

    @property
    def low(self) -> float:
        return -self.limit if self.signed else 0

    def paint(self, values: np.ndarray, grey: np.ndarray, opacity: float | np.ndarray = 1) -> np.ndarray:
        """`values` in colour over `grey`, as RGB. Colour fades towards zero, to let the anatomy show."""
        shares = np.clip(values / self.limit, -1 if self.signed else 0, 1)
        steps = np.rint((shares + 1) * 127 if self.signed else shares * 254).astype(np.uint8)
        colours = _palette(CHANGE_CMAP if self.signed else "YlOrRd").take(steps, 0)
        strength = np.abs(shares)
        weight = (np.minimum(strength / _OPAQUE_FROM, 1) * (strength >= self.hidden) * opacity * 256).astype(np.uint16)
        return ((colours * weight[..., None] + (grey * (256 - weight))[..., None]) >> 8).astype(np.uint8)

    def tick(self, value: float) -> str:
        if self.units == LOG_JACOBIAN:
            return f"{np.expm1(value):+.0%}" if abs(value) > 1e-9 else "0%"
        return f"{value:+.3g}%" if self.units.startswith("%") and value else f"{value:.3g}"

    def choices(self) -> dict[str, float]:
        """Limits to offer, by their labels. The scale's own is among them."""
        if self.units == LOG_JACOBIAN:
            limits = sorted({self.limit, *(float(np.log1p(percent / 100)) for percent in _PERCENTS)})
        else:
            limits = [self.limit * share for share in _SHARES]
        return {f"{self.tick(-limit if self.signed else 0)} to {self.tick(limit)}": limit for limit in limits}

    def words(self, value: float, against: str = "the template") -> str:
        """Such as "12% smaller than the template"."""
        if self.units.startswith("%"):
            return f"{value:+.3g}{self.units}"
        if self.units != LOG_JACOBIAN:
            return f"{value:.3g} {self.units}".strip()
        change = float(np.expm1(value))
        if abs(change) < 0.005:
            return f"the same size as {against}"
        return f"{abs(change):.0%} {'larger' if change > 0 else 'smaller'} than {against}"


def fitted(values: np.ndarray, units: str) -> ColourScale:
    """A round scale that holds all but the most extreme thousandth of the values that are not zero."""
    present = values[values != 0]
    high = float(np.quantile(np.abs(present), 0.999)) if present.size else 1.0
    if units == LOG_JACOBIAN:
        percent = next((percent for percent in _PERCENTS if np.log1p(percent / 100) >= high), _PERCENTS[-1])
        return ColourScale(float(np.log1p(percent / 100)))
    return ColourScale(float(f"{high:.2g}"), units, signed=bool((present < 0).any()))
