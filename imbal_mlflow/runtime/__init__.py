"""The code that a saved model needs to predict. Each model bundles a copy, so it imports no sibling package."""

CARRIED_PACKAGE_PREFIX = "imbal_model_"  # of the bundled copy's package name, in every release
