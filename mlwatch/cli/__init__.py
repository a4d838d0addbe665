"""The command line. This module imports next to nothing, so that Ctrl-C is handled early."""

import _signal  # type: ignore[import-not-found]
import _thread
import gc
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

INTERRUPTED = 130  # as a shell gives it
# New objects. At the usual 700, the collector takes a good part of the time to start.
COLLECT_AFTER = 20_000


def main(argv: "Sequence[str] | None" = None) -> int:
    """Run an mlwatch command, and return its exit code.

    With no `argv`, this acts as the whole program, and takes over Ctrl-C and the standard streams.
    """
    try:
        return _run(argv)
    except BaseException as error:
        if _comes_from_ctrl_c(error):
            return INTERRUPTED
        raise


def _run(argv: "Sequence[str] | None") -> int:
    on_ctrl_c = _signal.getsignal(_signal.SIGINT)
    takes_ctrl_c = argv is None and on_ctrl_c is _signal.default_int_handler
    if takes_ctrl_c:
        # There is nothing to clean up as yet, and NumPy would take it for a broken installation.
        _signal.signal(_signal.SIGINT, lambda *_: os._exit(INTERRUPTED))
        sys.unraisablehook = _repeat_lost_ctrl_c
    from mlwatch.cli import streams

    if argv is None:
        streams.protect()
    gc.set_threshold(COLLECT_AFTER)
    from mlwatch.cli import commands

    words = sys.argv[1:] if argv is None else argv
    args = commands.parser_for(words[0] if words else "").parse_args(words)
    if takes_ctrl_c:
        _signal.signal(_signal.SIGINT, on_ctrl_c)
    return commands.run(args)


def _comes_from_ctrl_c(error: BaseException | None) -> bool:
    """Return whether Ctrl-C caused `error`.

    A library that is interrupted while it loads may raise an error of its own instead.
    """
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__cause__ or error.__context__
    return error is not None


def _repeat_lost_ctrl_c(lost: "sys.UnraisableHookArgs") -> None:
    """Raise again a Ctrl-C that landed in a callback, where Python would print and forget it.

    Imports run many such callbacks.
    """
    if not isinstance(lost.exc_value, KeyboardInterrupt):
        sys.__unraisablehook__(lost)
        return
    try:  # noqa: SIM105
        _thread.start_new_thread(_thread.interrupt_main, ())
    except RuntimeError:  # it is exiting already
        pass
