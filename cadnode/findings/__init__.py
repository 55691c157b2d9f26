"""The value types that all packages share: mammograms, findings and readings."""
