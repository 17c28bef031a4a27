# cycle.py gives the data: the payments that have labels so far.
name: card fraud in production
target: Class
positive: 1
id: payment
time: Time
split: {time_unit: s, test: 0.25}  # The latest quarter is held back, for the gate.
threshold: {budget: 15/hour}
