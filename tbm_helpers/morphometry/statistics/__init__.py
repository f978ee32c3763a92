"""Group differences by voxel and by region."""
