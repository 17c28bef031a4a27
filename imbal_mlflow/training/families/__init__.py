"""The model families. To add one, write a module that defines its `Family`, and add it to `FAMILIES`."""

from .boosting import XGBOOST
from .logistic import LOGISTIC

FAMILIES = {"logistic": LOGISTIC, "xgboost": XGBOOST}
