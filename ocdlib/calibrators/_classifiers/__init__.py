"""How `CrossDomainCalibrator` and `MultiDomainCalibrator` read, refit and score a scikit-learn classifier."""
