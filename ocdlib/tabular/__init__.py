"""Tables: synthetic domains, the thesis's classifiers and networks, and model selection."""

from ocdlib.tabular.synthetic import make_domains

__all__ = ["make_domains"]
