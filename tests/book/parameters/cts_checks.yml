other:
  profile: paper-short
  n_bins: 5
second:
  profile: no_such_thing
