"""Widgets for teaching: one line each, on any cohort (see docs/widgets.md)."""

from tbm_helpers.views.widgets.browser import browse
from tbm_helpers.views.widgets.guessing import quiz
from tbm_helpers.views.widgets.network import network_view
from tbm_helpers.views.widgets.playground import jacobian_playground

__all__ = ["browse", "jacobian_playground", "network_view", "quiz"]
