other:
  benchmarks: mine,llm_confidence
  sets_on: sentiment3
  coverage: 0.8
second:
  benchmarks: no_such_thing
  sets_on: no_such_thing
  coverage: 0.9
