"""What is particular to one source of scans: its names, its folders, and how its files become volumes."""
