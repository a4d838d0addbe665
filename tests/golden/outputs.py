"""What mlwatch makes of a recording, in the form that is kept in `expected/`."""

import contextlib
import hashlib
import io
import json
import os
from html.parser import HTMLParser
from unittest import mock

from mlwatch.cli import main

SUFFIXES = (".csv", ".json", ".html", ".pftrace")
RANGE = ("--start", "2", "--end", "5")


def run(*args):
    """A command's standard output. It runs in this process, which saves a start for each."""
    printed, complaints = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with (
        mock.patch.dict(os.environ, COLUMNS="100"),
        contextlib.redirect_stdout(printed),
        contextlib.redirect_stderr(complaints),
    ):
        code = main([str(arg) for arg in args])
    assert code == 0, complaints.getvalue()
    printed.seek(0)
    return printed.read()


def exported(path, folder, suffix, *flags):
    target = folder / f"export{suffix}"
    run("export", path, "-o", target, "--overwrite", *flags)
    return target.read_bytes()


def report_text(path, folder):
    return run("report", path)


def report_json(path, folder):
    """Nine digits are more than tests compare, and keep an update from changing the last ones."""
    report = json.loads(
        run("report", path, "--json"), parse_float=lambda x: float(f"{float(x):.9e}")
    )
    return json.dumps(report, indent=1, ensure_ascii=False) + "\n"


def page_text(path, folder):
    page = _VisibleText()
    page.feed(exported(path, folder, ".html").decode())
    lines = (" ".join(line.split()) for line in "".join(page.parts).splitlines())
    return "".join(f"{line}\n" for line in lines if line)


def export_digests(path, folder):
    lines = []
    for label, flags in (("whole", ()), ("range", RANGE)):
        document = json.loads(exported(path, folder, ".json", *flags))
        contents = {
            "csv": exported(path, folder, ".csv", *flags),
            "perfetto": exported(path, folder, ".pftrace", *flags),
            # Its other fields are the report's, whose last digits depend on the processor.
            **{f"json {key}": json.dumps(document[key]).encode() for key in JSON_EXTRAS},
        }
        for name, data in contents.items():
            lines.append(
                f"{label} {name}: {len(data)} bytes, {hashlib.sha256(data).hexdigest()[:16]}\n"
            )
    return "".join(lines)


JSON_EXTRAS = ("range", "periods", "series", "records")
OUTPUTS = {
    "report.txt": report_text,
    "report.json": report_json,
    "page.txt": page_text,
    "exports.txt": export_digests,
}


class _VisibleText(HTMLParser):
    """A line for each block, whatever the spacing of the template."""

    HIDDEN = ("script", "style", "noscript")
    INLINE = ("a", "b", "code", "dd", "em", "i", "span", "strong", "td")

    def __init__(self):
        super().__init__()
        self.parts, self._is_hidden = [], False

    def handle_starttag(self, tag, attrs):
        self._is_hidden = tag in self.HIDDEN
        self.parts.append(" " if tag in self.INLINE else "\n")

    def handle_endtag(self, tag):
        self._is_hidden = False

    def handle_data(self, data):
        if not self._is_hidden:
            self.parts.append(data.replace("\n", " "))
