"""Defaults that the command line and the Python API share."""

RESET_TIMEOUT = 300  # seconds for a switch and its links to come back
# Each burn has one write or four reads in flight, so these fill the client's window of 64.
JOBS = 16
MOST_JOBS = 256  # each holds a lock file open
