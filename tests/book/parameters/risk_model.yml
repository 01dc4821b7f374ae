other:
  benchmark: oulad
  seed: 1
  share: 0.7
  tolerance: 0.05
second:
  benchmark: no_such_thing
  share: 0.4
  tolerance: 0.01
