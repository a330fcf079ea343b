"""What the model, its primitives and the search are held to, and inputs to try them on."""
