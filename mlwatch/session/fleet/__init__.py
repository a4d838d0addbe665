"""A job that spans machines: a remote session on each, joined in one recording."""
