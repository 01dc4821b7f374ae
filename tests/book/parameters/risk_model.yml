other:
  csv_path: predictions.csv
  label: died
  domain: ward
  risk: "1"
  seed: 1
  share: 0.7
  tolerance: 0.05
second:
  csv_path: {csv_path: "", benchmark: oulad}
  benchmark: {csv_path: "", benchmark: no_such_thing}
  label: no_such_thing
  domain: no_such_thing
  risk: no_such_thing
  share: 0.4
  tolerance: 0.01
