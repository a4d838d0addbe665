"""Pure functions from a recording to what the window and the terminal view show."""
