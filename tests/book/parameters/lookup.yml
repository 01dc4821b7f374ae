other:
  benchmarks: mine,sentiment3
second:
  benchmarks: no_such_thing
  metric: nll
