"""What the notebooks share: cohorts, morphometry, learning and views. Nothing heavy loads until it is used."""

__version__ = "0.1.0"
