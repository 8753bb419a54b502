"""A whole fabric: plan, burn, reset in order, prove."""
