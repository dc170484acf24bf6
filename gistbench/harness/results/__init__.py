"""Results on disk, and as one tidy frame."""
