"""Finding volumes in folders and archives, and reading them."""
