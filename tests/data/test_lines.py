import io
import os
import subprocess
import sys
import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from xopen import xopen

from jaxformer.data.lines import (
    MAX_LINE_CHARACTERS,
    clean_line,
    read_aligned,
    read_lines,
    split_lines,
)
from jaxformer.errors import UserError

LINES = ["Ein Hund läuft.", "", "Grüße für 5 €"]
TEXT = "\n".join(LINES) + "\n"


def read_stream(*arguments):
    return map(clean_line, split_lines(*arguments))


def read_content(content, encoding="utf-8"):
    return list(read_stream(io.BytesIO(content), "input", encoding))


class OneByteStream(io.BytesIO):
    def read1(self, size):
        return super().read1(1)


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace("\n", "\r\n", 1),
        "\ufeff" + TEXT,
        TEXT.rstrip(),
        TEXT.replace("\n", "  \n"),
        TEXT.replace(" ", "\t"),
        TEXT.replace(" ", "\xa0"),
        unicodedata.normalize("NFD", TEXT),
    ],
)
def test_split_lines_normalizes_equivalent_inputs(text):
    assert read_content(text.encode()) == LINES
    assert list(read_stream(OneByteStream(text.encode()), "input")) == LINES


@pytest.mark.parametrize("suffix", [".gz", ".bz2", ".xz", ".zst"])
def test_read_lines_decompresses_and_detects_damage(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    with xopen(path, "wb", threads=0) as file:
        file.write(TEXT.encode() * 50)
    assert list(read_lines(path)) == LINES * 50
    path = path.rename(tmp_path / f"мой корпус{suffix.upper()}")
    assert list(read_lines(path)) == LINES * 50
    content = path.read_bytes()
    for damaged in (content[:-12], content[:6] + b"\xff" * 30 + content[36:]):
        path.write_bytes(damaged)
        with pytest.raises(UserError, match="damaged or truncated"):
            list(read_lines(path))


def test_read_lines_ignores_locale(tmp_path):
    (tmp_path / "a").write_bytes(TEXT.encode())
    code = "import sys, jaxformer.data.lines as m; print(ascii([*m.read_lines(sys.argv[1])]))"
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-c", code, tmp_path / "a"]
    assert subprocess.check_output(command, env=os.environ | locale).decode().strip() == ascii(
        LINES
    )


@pytest.mark.parametrize("character", "\r\u2028\u2029\x85\f\v\x1c")
def test_split_lines_splits_only_on_line_feed(character):
    assert read_content(f"a{character}b\nc{character}d".encode()) == ["a b", "c d"]


@pytest.mark.parametrize("repeats", [1, 10_000])
def test_split_lines_rejects_cr_line_endings(repeats):
    with pytest.raises(UserError, match="CR alone"):
        read_content(TEXT.replace("\n", "\r").encode() * repeats)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be"])
def test_split_lines_requires_explicit_non_utf8_encoding(encoding):
    assert read_content(TEXT.encode(encoding), encoding) == LINES
    with pytest.raises(UserError, match=r"input, line 1.*--encoding or data\.encoding"):
        read_content(TEXT.encode(encoding))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_split_lines_rejects_utf16_without_bom(encoding):
    with pytest.raises(UserError, match="--encoding"):
        read_content("A dog.\nA cat.\n".encode(encoding))


def test_split_lines_reports_line_of_invalid_byte():
    with pytest.raises(UserError, match="line 30,001"):
        read_content(TEXT.encode() * 10_000 + b"caf\xe9\nmore\n")


@pytest.mark.parametrize("encoding", ["utf-9", "hex", ""])
def test_split_lines_rejects_unknown_encoding(encoding):
    with pytest.raises(UserError, match="Unknown text encoding"):
        read_content(b"a", encoding)


def test_read_lines_reports_missing_file(tmp_path):
    with pytest.raises(UserError, match=r"absent\.en: No such file"):
        list(read_lines(tmp_path / "absent.en"))


def test_split_lines_rejects_long_line_early():
    assert len(read_content(b"a" * MAX_LINE_CHARACTERS + b"\n")[0]) == MAX_LINE_CHARACTERS
    with pytest.raises(UserError, match=r"line 1.*100,000 characters"):
        read_content(b"a" * (MAX_LINE_CHARACTERS + 1) + b"\n")
    stream = io.BytesIO(b"short\n" + b"a" * 10_000_000)
    with pytest.raises(UserError, match="line 2"):
        list(read_stream(stream, "input"))
    assert stream.tell() < 3 * MAX_LINE_CHARACTERS


def test_split_lines_yields_line_without_blocking():
    class OneLine(io.RawIOBase):
        sent = False

        def readable(self):
            return True

        def readinto(self, buffer):
            assert not self.sent, "a pipe would block here"
            self.sent, buffer[:3] = True, b"Hi\n"
            return 3

    assert next(read_stream(io.BufferedReader(OneLine()), "stdin")) == "Hi"


@settings(derandomize=True, deadline=None)
@given(st.text(st.characters(exclude_categories=()) | st.sampled_from("\ud800\ufeff\n \u0308a")))
def test_clean_line_is_idempotent_and_single_line(text):
    line = clean_line(text)
    assert clean_line(line.encode().decode()) == line
    assert len(line.splitlines()) <= 1


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\n"))))
def test_split_lines_preserves_line_count(lines):
    assert read_content("".join(line + "\n" for line in lines).encode()) == [
        *map(clean_line, lines)
    ]


def read_aligned_texts(tmp_path, source, target):
    (tmp_path / "a.en").write_text(source)
    (tmp_path / "a.de").write_text(target)
    return list(read_aligned(tmp_path / "a.en", tmp_path / "a.de"))


def test_read_aligned_keeps_blank_pairs_and_ignores_trailing_blanks(tmp_path):
    assert read_aligned_texts(tmp_path, "a\n\nb\n\n \n", "x\ny\nz") == [
        ("a", "x"),
        ("", "y"),
        ("b", "z"),
    ]
    assert read_aligned_texts(tmp_path, "a\n\n", "x\ny\n") == [("a", "x"), ("", "y")]


@pytest.mark.parametrize("source", ["a\nb\n", "a\nb\n\n\n\n"])
def test_read_aligned_reports_unequal_line_counts(tmp_path, source):
    with pytest.raises(UserError, match=r"a\.en has 2 lines but .*a\.de has 3"):
        read_aligned_texts(tmp_path, source, "x\ny\nz\n")
