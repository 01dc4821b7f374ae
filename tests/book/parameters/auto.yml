other:
  benchmarks: [heart_disease, fundus_glaucoma]
  settle_terms: [neighbours clustered, kernel far]
  push: 1.5
second:
  benchmarks: [heart_disease, no_such_thing]
  fit_terms: no_such_thing
  settle_terms: no_such_thing
  push: 3.0
