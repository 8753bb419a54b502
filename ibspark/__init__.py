"""In-band firmware and port maintenance for InfiniBand switches."""

__version__ = "0.1.0"
