"""Sessions watch one job: `base` has what they share, and `local` and `remote` feed it.

The command line imports `remote.hosts` on every start, so this module imports nothing.
"""
