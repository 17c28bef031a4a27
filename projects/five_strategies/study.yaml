name: five strategies
data:
  generate: {n_samples: 60000, n_features: 20, n_informative: 8, weights: [0.99], flip_y: 0.01, class_sep: 0.9, random_state: 0}
split:
  test: 0.4
  validation: 0.3333333333333333  # of the rest
  seed: 0
  validation_seed: 1
families:
  logistic:
    params: {C: 1.0, solver: lbfgs, max_iter: 2000}
strategies:  # a ratio of 1 is full balance
  none:
  class_weight: {params: {ratio: 1}}
  random_over: {params: {ratio: 1}}
  smote: {params: {ratio: 1}}
  random_under: {params: {ratio: 1}}
calibration: none
