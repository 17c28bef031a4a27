"""Threshold policies, and the decision rules that map scores to flags. A module here may register a rule."""

from ..kinds import import_submodules

import_submodules(__name__)
