"""The code that runs inside a watched job.

It imports the standard library only, and reads a framework from `sys.modules` once the job has
imported it. It never imports `threading`: before Python 3.13, the thread that first does so is
taken for the main thread.
"""
