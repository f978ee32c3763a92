"""Settings, a run's folder, the series of notebooks and the `tbm` command."""
