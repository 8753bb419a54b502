"""The Python API: typed, synchronous and silent. The command line calls it."""
