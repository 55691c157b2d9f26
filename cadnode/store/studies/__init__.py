"""A study's worklist columns, lifecycle, pending work and retention."""
