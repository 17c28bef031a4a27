name: Adult at 1,000 to 1
data: {openml: adult, version: 2}
target: income
positive: ">50K"
extra_positives:
  thin_to: {positives: 30, negatives: 30000}  # the representative table
  test: 50  # of the other positives; the rest go to development
families: [xgboost]
