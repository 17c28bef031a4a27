"""The fitted classifiers that a model averages. A module here that registers a member makes it storable."""

from ...kinds import import_submodules

import_submodules(__name__)
