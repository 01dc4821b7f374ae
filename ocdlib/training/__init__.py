"""From a user's data to the records of a benchmark: what `ocdlib train` and `ocdlib record` do."""
