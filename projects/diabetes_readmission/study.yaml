name: diabetes readmission
data: https://archive.ics.uci.edu/static/public/296/data.csv
target: readmitted
positive: "<30"
id: encounter_id
group: patient_nbr
categorical: [admission_type_id, discharge_disposition_id, admission_source_id]
subgroup: race
threshold: {min_recall: 0.6}
