"""Feature blocks, and the encoder that lists them. A module here that registers a block adds it to every study."""

from ..kinds import import_submodules

import_submodules(__name__)
