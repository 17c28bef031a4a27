name: credit default
data: https://archive.ics.uci.edu/ml/machine-learning-databases/00350/default%20of%20credit%20card%20clients.xls
target: default payment next month
id: ID
categorical: [SEX, EDUCATION, MARRIAGE, PAY_0, PAY_2, PAY_3, PAY_4, PAY_5, PAY_6]
subgroup: SEX
threshold: {budget: 10%}
