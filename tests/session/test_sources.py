import pytest

from mlwatch.probes.core import sources

TEXT = 'name = "café"\nkept.append(name)\n'


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (f"# coding: latin-1\n{TEXT}".encode("latin-1"), f"# coding: latin-1\n{TEXT}"),
        ("# coding: shift_jis\n名 = 1\n".encode("shift_jis"), "# coding: shift_jis\n名 = 1\n"),
        (TEXT.replace("\n", "\r\n").encode("utf-8-sig"), TEXT),
        (TEXT.replace("\n", "\r").encode(), TEXT),
        (b"# coding: none-such\n", None),
        (b"\n\n\xff", None),
    ],
)
def test_source_is_read_as_python_reads_it(tmp_path, monkeypatch, data, expected):
    path = tmp_path / "train.py"
    path.write_bytes(data)
    monkeypatch.setattr(sources, "user_files", lambda: [str(path)])
    assert sources.read(str(path))["text"] == expected
