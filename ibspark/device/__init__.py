"""The chip table, and one module for each way of storing firmware."""
