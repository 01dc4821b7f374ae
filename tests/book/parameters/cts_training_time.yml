other:
  benchmarks: mine
  profile: cpu,backbone=small_cnn,size=12,epochs=10
  losses: focal
  n_bins: 5
second:
  benchmarks: no_such_thing
  losses: no_such_thing
  margin: 0.5
  profile: no_such_thing
  n_bins: 40
