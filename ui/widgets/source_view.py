"""A few lines of Python, coloured, with one line singled out."""

from __future__ import annotations

from pygments.lexers.python import PythonLexer
from pygments.token import Comment, Keyword, Literal, is_token_subtype
from PySide6.QtCore import Qt
from PySide6.QtGui import QTextBlockFormat, QTextCharFormat, QTextCursor
from PySide6.QtWidgets import QPlainTextEdit

from mlwatch.ui.theme import colour, fixed_font, theme
from mlwatch.views.finding_text import Excerpt

TONES = ((Comment, "muted"), (Keyword, "step"), (Literal.String, "gpu"), (Literal.Number, "rss"))


class SourceView(QPlainTextEdit):
    def __init__(self, name: str) -> None:
        super().__init__(readOnly=True)
        self._shown: tuple[Excerpt | None, int | None] = None, None
        self.setAccessibleName(name)
        self.setFont(fixed_font())
        self.setUndoRedoEnabled(False)
        self.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setTabChangesFocus(True)
        theme().changed.connect(self._write)

    def show_code(self, excerpt: Excerpt | None, line: int | None = None) -> None:
        """Show an excerpt of code. With `line`, the lines are numbered and that one is marked."""
        self.setVisible(excerpt is not None)
        if (excerpt, line) != self._shown:
            self._shown = excerpt, line
            self._write()

    def _write(self) -> None:
        excerpt, marked = self._shown
        self.clear()
        if excerpt is None:
            return
        cursor = QTextCursor(self.document())
        lexer = PythonLexer(ensurenl=False, stripnl=False)
        digits = len(str(excerpt.first_line + len(excerpt.lines)))
        for number, text in enumerate(excerpt.lines, excerpt.first_line):
            if number > excerpt.first_line:
                cursor.insertBlock(QTextBlockFormat())
            if number == marked:
                band = QTextBlockFormat()
                band.setBackground(colour("warning", 0.2))
                cursor.setBlockFormat(band)
            if marked is not None:
                gutter = f"{'>' if number == marked else ' '}{number:{digits}}  "
                cursor.insertText(gutter, _ink("warning" if number == marked else "muted"))
            for kind, token in lexer.get_tokens(text[:400]):
                tone = next(
                    (tone for family, tone in TONES if is_token_subtype(kind, family)), "text"
                )
                cursor.insertText(token, _ink(tone))
        self.moveCursor(QTextCursor.MoveOperation.Start)
        self.setFixedHeight(len(excerpt.lines) * (self.fontMetrics().lineSpacing() + 1) + 20)


def _ink(tone: str) -> QTextCharFormat:
    ink = QTextCharFormat()
    ink.setForeground(colour(tone))
    return ink
