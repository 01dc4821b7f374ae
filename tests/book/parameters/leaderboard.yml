other:
  benchmarks: mine,sentiment3
  example: office_caltech10
second:
  benchmarks: no_such_thing
  metric: nll
  example: no_such_thing
