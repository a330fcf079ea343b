"""From a corpus and settings to a trained model in a run directory. Start at `loop.train`."""
