"""Protected spans: find what must survive translation, mask it, verify it, and put it back.

Start at `masking.py`. Placeholders, URLs, unknown characters, numbers, glossary terms and inline
tags are all entries of a `SpanTable`.
"""
