"""Label tables, ids and visits: who each scan is, and their diagnosis."""
