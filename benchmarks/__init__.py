"""Whole processes, ours and the peer's in turn, through one libibumad to one simulator."""
