"""Parsing XML label files."""

import re
from contextlib import suppress
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from rretina._errors import UserError
from rretina.datasets.formats.label_file import LabelFile

_LINE = " line"  # No attribute in a file can have this name.
_DECLARATION = re.compile(r"\s*<\?xml[^>]*\?>")
_DECLARED_ENCODING = re.compile(rb"""\s*<\?xml[^>]*\bencoding\s*=\s*["']([\w.-]+)""")
# Windows programs declare the standard, and write their own superset of it. Browsers read them so too.
_SUPERSETS = {"gb2312": "gb18030", "gbk": "gb18030", "shift_jis": "cp932", "euc-kr": "cp949", "iso-8859-1": "cp1252"}


class _LineKeeper(TreeBuilder):
    """Builds a tree whose tags are in lower case, without namespaces, and know their line."""

    parser: Any

    def start(self, tag: Any, attrs: Any, /) -> Element:
        return super().start(tag.rpartition("}")[2].lower(), {**attrs, _LINE: str(self.parser.CurrentLineNumber)})


def xml_root(file: LabelFile) -> Element:
    """The root element. An empty file, which marks a background image, gives an empty `<annotation>`."""
    return file.parsed(_parse)


def expect_root(file: LabelFile, tag: str, title: str) -> Element:
    """The root element, which must be `tag` unless the file is empty."""
    root = xml_root(file)
    if root.tag != tag.lower() and not is_empty(root):
        raise UserError(
            f"{file.path}: {title} starts with <{tag}>, but this starts with <{root.tag}>. "
            "Name its format with --label-format, or move the file away."
        )
    return root


def is_empty(root: Element) -> bool:
    """Whether the file held nothing at all."""
    return _LINE not in root.attrib


def line_of(element: Element) -> int:
    return int(element.attrib[_LINE])


def _parse(file: LabelFile) -> Element:
    text = _decode(file)
    if not text.strip():
        return Element("annotation")
    if declaration := _DECLARATION.match(text):
        text = "\n" * declaration[0].count("\n") + text[declaration.end() :]
    builder = _LineKeeper()
    parser = DefusedXMLParser(target=builder)
    builder.parser = parser.parser
    try:
        parser.feed(text)
        return parser.close()
    except ParseError as error:
        cause = str(error).partition(":")[0]
        raise UserError(f"{file.path}, line {error.position[0]}: not valid XML ({cause}). Save it again.") from None
    except DefusedXmlException:
        cause = "XML entities are refused, as they can fill the memory"
        raise UserError(f"{file.path}: {cause}. Remove the DOCTYPE.") from None


def _decode(file: LabelFile) -> str:
    """Python's XML parser knows no multi-byte encoding but Unicode's, so the declared one is applied here.

    UTF-8 goes first, since editors save as that and leave the old declaration in place.
    """
    declared = _DECLARED_ENCODING.match(file.content)
    if declared and file.encoding is None:
        name = declared[1].decode().lower()
        for encoding in ("utf-8", _SUPERSETS.get(name, name)):
            with suppress(UnicodeError, LookupError):
                if _DECLARATION.match(text := file.content.decode(encoding)):
                    return text
    return file.text
