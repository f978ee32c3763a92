"""From T1 scans to Jacobian maps. `batch.make_maps` does a cohort; `chain.register` does one scan."""
