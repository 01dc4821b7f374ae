other:
  benchmark: mine
  profile: cpu,backbone=small_cnn,size=12,epochs=10
  rivals: none,ts
  n_bins: 5
  target: =1+1
  benchmarks: heart_disease,mine
second:
  benchmarks: no_such_thing
  benchmark: no_such_thing
  profile: no_such_thing
  rivals: ts
  target: no_such_thing
