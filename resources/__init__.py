"""Icon, stylesheet, report template and demo jobs."""
