"""The numerical work behind the calibrators: the temperature solver, its guards, curves and posteriors."""
