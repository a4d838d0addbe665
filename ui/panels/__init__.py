"""The pages of a job's drawer."""
