other:
  benchmarks: mine,sentiment3
second:
  benchmarks: no_such_thing
  metric: nll
  moved: 0.02
  fell: 0.2
  visible: 0.6
