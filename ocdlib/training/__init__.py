"""From images, texts or a table to the records of a benchmark. `command.make_records` is ``ocdlib train``."""
