"""Linear models of whole scans: the baselines and the recommended model."""
