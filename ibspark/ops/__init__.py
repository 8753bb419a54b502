"""What an operator does. Each operation plans, then executes."""
