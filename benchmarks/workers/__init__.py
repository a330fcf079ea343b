"""The measured work. Each function runs in a process of its own, and returns JSON."""
