other:
  csv_path: predictions.csv
  label: died
  domain: ward
  scores_are: probabilities
  target: =1+1
  seed: 1
  n_labels: 40
  precision: 0.7
  n_bins: 5
second:
  csv_path: {csv_path: "", benchmark: office_caltech10, target: webcam}
  benchmark: {csv_path: "", benchmark: no_such_thing}
  label: no_such_thing
  domain: no_such_thing
  classes: no_such_thing
  scores_are: no_such_thing
  target: south
  precision: 0.99
