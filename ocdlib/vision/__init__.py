"""Images: data sets, models and training. Importing this loads torch."""

from ocdlib.probing.fitting import probe

__all__ = ["probe"]
