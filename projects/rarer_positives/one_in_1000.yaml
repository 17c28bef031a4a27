name: positives at 0.1%
data:
  generate: {n_samples: 200000, n_features: 20, n_informative: 8, weights: [0.999], flip_y: 0, class_sep: 1.2, random_state: 0}
split: {test: 0.4, validation: 0}
families:
  logistic:
    params: {C: 1.0, solver: lbfgs, max_iter: 3000}
strategies:
  none:
  class_weight: {params: {ratio: 1}}
calibration: none
