"""The text of a study's verdict on rebalancing and on its winner."""

import numpy as np
import pandas as pd
from sklearn.metrics import fbeta_score
from support import SINGLE_CANDIDATE, generate_table, run_untracked

from imbal_mlflow.report.verdicts import describe_study


def test_verdict_states_the_gain_bound_and_the_mean_raw_probability():
    settings = {"families": ["logistic"], "strategies": {"none": None, "class_weight": {"params": {"ratio": 1}}}}
    wide_margin, narrow_margin = (
        run_untracked(generate_table(16_000), margin=margin, **settings) for margin in ("2%", 0.0001)
    )
    [bound] = [contrast.difference.gain_at_most for contrast in wide_margin.contrasts]
    lines = describe_study(wide_margin)
    assert lines[-3] == f"Rebalancing does not help here: no strategy gains more than {bound:.3f} of average precision."
    assert f"mean raw probability is {100 * wide_margin.candidates[1].test.raw.scores.mean():.3g}%" in lines[-2]
    assert [contrast.difference.verdict for contrast in narrow_margin.contrasts] == ["cannot tell"]
    expected = f"cannot tell whether rebalancing helps. They leave room for a gain of up to {bound:.3f}"
    assert expected in describe_study(narrow_margin)[-3]


def test_verdict_and_contrasts_use_the_f_beta_of_the_policy():
    result = run_untracked(
        generate_table(3000),
        threshold="f_beta=3",
        objective="policy",
        families=["logistic"],
        strategies=["none", "smote"],
    )
    test_scores = result.winner.test.scores
    expected = fbeta_score(test_scores.labels, test_scores.scores >= result.winner.model.threshold, beta=3)
    assert f"F3. Its F3 on test rows is {expected:.3f}" in describe_study(result)[0]
    assert [contrast.metric for contrast in result.contrasts] == ["f3"]


def test_verdict_on_noise_starts_with_no_skill():
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 5))).assign(outcome=np.arange(1000) % 12 == 0)
    result = run_untracked(noise, **SINGLE_CANDIDATE | {"split": {}})
    assert describe_study(result)[0].startswith("[no_skill] The pick is not clearly better than chance")
