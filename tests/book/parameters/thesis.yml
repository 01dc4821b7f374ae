other:
  classifiers: [logistic, bayes]
  measure: ece
second:
  classifiers: [svm]
  measure: no_such_thing
