"""Vendor MADs: CR-space, I2C, access registers, GeneralInfo and reset."""
