"""The window's tabs: the picker, a job, and a comparison."""
