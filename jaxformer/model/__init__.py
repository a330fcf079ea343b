"""The Transformer: one file for each component of the paper."""
