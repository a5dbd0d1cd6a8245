"""How the bytes of a fleet file, or of a file that it names, become text."""

import codecs
import json
import re

BOM = "\ufeff"
LINE_END = re.compile(r"\r{0,2}\n|\r")


def encoding_of(content: bytes) -> str:
    """Name the encoding of a file. It has its byte order, so that a mark stays part of the text."""
    order = "le" if content.startswith(codecs.BOM_LE) else "be"
    encoding = json.detect_encoding(content).removesuffix("-sig")
    return f"{encoding}-{order}" if encoding in ("utf-16", "utf-32") else encoding


def plain_text(text: str) -> str:
    return LINE_END.sub("\n", text.lstrip(BOM))
