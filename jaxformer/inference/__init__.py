"""The continuous-batching engine: token ids in, hypotheses out. Start at `engine.py`."""
