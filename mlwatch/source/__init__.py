"""Read the user's source, to find the lines that fill a holder and the lines that use it."""

from mlwatch.source.program import Program
from mlwatch.source.stores import stores_into
from mlwatch.source.uses import why_still_needed

__all__ = ["Program", "stores_into", "why_still_needed"]
