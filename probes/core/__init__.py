"""What every observer, trace and remedy is built on. It names no framework."""
