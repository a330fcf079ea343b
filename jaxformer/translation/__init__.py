"""Text in, text out: segmentation, translation, scoring and evaluation."""
