"""Keep passwords, tokens and keys out of recordings, and so out of all that is made from them.

The patterns are mlwatch's own. Secret scanners are made to flag a line for a person to review:
they lack the tokens of Hugging Face and wandb, and take quadratic time on a long line.
"""

from mlwatch.recording.secrets.masker import Masker, mask_secrets

__all__ = ["Masker", "mask_secrets"]
