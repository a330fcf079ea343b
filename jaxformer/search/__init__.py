"""Decoding algorithms as pure functions. They see a step function, never the model."""
