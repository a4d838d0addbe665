"""The bytes of the file: its blocks, and the summaries through which old points are read."""
