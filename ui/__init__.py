"""The window. It draws recordings and sends commands; it decides nothing.

`display` and `desktop` work without Qt, so this module imports nothing.
"""
