"""The base of every observer, trace and remedy. This package names no framework."""
