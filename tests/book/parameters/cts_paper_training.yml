other:
  profile: paper-short
  n_bins: 5
  style_weight: 0
  content_weight: 0
second:
  profile: no_such_thing
