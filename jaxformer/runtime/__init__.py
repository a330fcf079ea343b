"""The hardware and the process: the only package with process-wide state or private JAX calls."""
