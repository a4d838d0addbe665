"""Measurements from outside the job, which need no probe."""
