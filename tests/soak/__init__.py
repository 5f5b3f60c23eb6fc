"""Many job lifetimes through the real daemon under random faults: `python -m tests.soak`."""
