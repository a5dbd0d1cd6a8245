"""Untrusted text, made safe to print: a note or a name must not drive the reader's terminal."""

import re

_TERMINAL_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")


def safe_lines(text: str) -> str:
    """Replace the control characters of a text, but for its line breaks and tabs."""
    return _TERMINAL_CONTROLS.sub("\ufffd", text)


def safe_line(text: str) -> str:
    """Write as an escape whatever is invisible in a name or a line, line breaks included."""
    return "".join(c if c.isprintable() or c in "\t\u00a0\u202f" else ascii(c)[1:-1] for c in text)
