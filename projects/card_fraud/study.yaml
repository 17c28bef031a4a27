name: card fraud
data: https://storage.googleapis.com/download.tensorflow.org/data/creditcard.csv
target: Class
positive: 1
time: Time
split: {time_unit: s, gap: 1h}
costs:
  miss: Amount
  false_alarm: 5  # an assumed price of one review, in the units of Amount
threshold: cost
objective: policy
