"""Targets, discovery, topology, ports and counters."""
