other:
  n_datasets: 2
  tables: oulad
  benchmarks: ''
  metric: auroc
  csv_path: patients.csv
  label: Outcome
  domain: Ward
  positive: ill,worse
  group: patient
  n_splits: 1
second:
  tables: heart_disease
  benchmarks: gas_drift
  metric: brier
  csv_path: ''
  label: no_such_thing
  domain: no_such_thing
  positive: ill
  group: no_such_thing
  drop: age
  keep: no_such_thing
