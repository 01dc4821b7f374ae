"""`ocdlib audit`: a calibration report on a file of a user's own predictions."""
