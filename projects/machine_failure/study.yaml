name: machine failure
data: https://archive.ics.uci.edu/ml/machine-learning-databases/00601/ai4i2020.csv
target: Machine failure
id: UDI
drop: [TWF, HDF, PWF, OSF, RNF]  # the failure modes, known only once the machine has failed
threshold: {max_fpr: 1%}
