other:
  settings: shuffled
second:
  settings: no_such_thing
