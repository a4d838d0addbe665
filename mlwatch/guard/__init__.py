"""For when nobody is there: watch each job as it starts, and send word of what goes wrong."""
