"""Firmware formats and archives. Bytes in, values out; knows no device."""
