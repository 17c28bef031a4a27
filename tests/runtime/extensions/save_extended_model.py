"""Fit and save a model with the three extensions. It runs beside a copy of the package that holds them."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
from imbal_mlflow.runtime.decision.batch_limit import BatchLimit
from imbal_mlflow.runtime.models.members.constant import ConstantMember

import imbal_mlflow as im
from imbal_mlflow.runtime.models.members.base import WeightedMember

rows = pd.read_parquet("rows.parquet")
labels = rows.pop("outcome")
fitted = im.RareEventClassifier(families=["logistic"], strategies=["none"], trials=1).fit(rows, labels).model_
fitted.predict(rows).to_parquet("fitted.parquet")
fitted.compute_contributions(rows).to_parquet("contributions.parquet")
constant = WeightedMember(member=ConstantMember(1.5), encoder_index=0, weight=3 * len(fitted.members))
policy = replace(fitted.policy, decision_rule=BatchLimit(7))
extended = replace(fitted, members=[*fitted.members, constant], policy=policy)
assert extended.list_requirements() == ["jinja2"]
extended.save(Path("model"))
