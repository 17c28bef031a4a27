name: SMOTE inside the folds
data:
  generate: {n_samples: 4000, n_features: 30, n_informative: 5, weights: [0.97], flip_y: 0.05, class_sep: 0.5, random_state: 0}
split: {test: 0, folds: 5}
families:
  logistic:
    params: {C: 1.0, solver: lbfgs, max_iter: 2000}
strategies:
  none:
  smote: {params: {ratio: 1}}
calibration: none
