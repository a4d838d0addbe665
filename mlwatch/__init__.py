"""Watch, diagnose and repair running TensorFlow and PyTorch jobs.

Jobs import this module, so it loads nothing beyond the standard library until asked.
"""

from __future__ import annotations

__version__ = "0.1.0"
