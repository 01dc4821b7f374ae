"""The speed benchmark: ocdlib against its peers, in one run and on one thread."""
