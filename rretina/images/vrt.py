"""Finding what a VRT file refers to, without GDAL, which would already follow it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import ElementTree

from rretina._errors import UserError
from rretina.images.failures import create_reference_error

_SOURCES = ("sourcefilename", "sourcedataset")
_KINDS = {f"vrt{kind}rasterband" for kind in ("sourced", "derived", "warped", "pansharpened")}
_KINDS |= {"vrtwarpeddataset", "vrtpansharpeneddataset"}
# Each of these names a further dataset in a way of its own.
_OTHER_LINKS = {"dempath", "geoloctransformer", "verticalshiftgrids", "destinationdataset", "arraysource", "group"}
_FREE_TEXT = ("mdi", "description")
_ADDRESS = re.compile(r"\s*(\w+://|/vsi)", re.I)
# A driver's prefix or an address, a host's share, XML in place of a name, or characters that parsers read differently.
_NOT_A_FILE = re.compile(r"^[A-Za-z]\w+:|://|^/vsi|^//|^\\|[<\0-\x1f]")


def list_vrt_sources(path: Path) -> list[Path]:
    """The files that a VRT names. One with code in it, or a source that is not a local file, is refused."""
    sources = []
    for element in _parse(path).iter():
        for name, value in _iterate_settings(element):
            if cause := _get_refusal_reason(name, value):
                raise create_reference_error(path, cause)
        if _normalize_name(element.tag) in _SOURCES:
            sources.append(_resolve_source(path, element))
        if any(_normalize_name(attribute) in _SOURCES for attribute in element.attrib):
            raise create_reference_error(path, "it names a source in an attribute")
    return list(dict.fromkeys(sources))


def _parse(path: Path) -> Element:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if "<?" in text[1:]:  # GDAL reads a processing instruction as an element.
            raise ValueError("it holds a processing instruction")
        return ElementTree.fromstring(text, forbid_dtd=True)
    except (ValueError, SyntaxError) as error:
        raise UserError(f"{path}: the VRT is not plain UTF-8 XML ({error}). Build it again.") from None


def _normalize_name(tag: str) -> str:
    return tag.rpartition("}")[2].lower()


def _iterate_settings(element: Element) -> Iterator[tuple[str, str]]:
    """An element and its attributes. GDAL takes either for a setting, in any letter case."""
    yield _normalize_name(element.tag), element.text or ""
    yield from ((_normalize_name(name), value) for name, value in element.attrib.items())


def _get_refusal_reason(name: str, value: str) -> str | None:
    word = value.strip().lower()
    if (
        name == "pixelfunctioncode"
        or (name == "pixelfunctionlanguage" and word != "c")
        or (name == "pixelfunctiontype" and word == "expression")
    ):
        return "it holds a pixel function, which is code"
    if name in _OTHER_LINKS or (name == "subclass" and word not in _KINDS) or (name, word) == ("key", "root_path"):
        return f"it uses {value.strip()[:40] or name}, which can open other datasets"
    if name not in _FREE_TEXT and _ADDRESS.match(value):
        return f"it refers to {value.strip()[:200]}, which is not a local file"
    return None


def _resolve_source(path: Path, element: Element) -> Path:
    name = (element.text or "").lstrip(" \t\r\n")
    relative = [value for key, value in element.attrib.items() if _normalize_name(key) == "relativetovrt"]
    on_other_system = name[1:2] == ":" and not os.path.isabs(name)
    if _NOT_A_FILE.search(name) or on_other_system or len(element) or relative not in ([], ["0"], ["1"]):
        raise create_reference_error(path, f"its source {name[:200]} is not a local file")
    source = path.resolve().parent / name if relative == ["1"] else Path(name).absolute()
    if not os.path.isfile(source):
        raise UserError(f"{path}: its source {source} is missing. Put it back, or build the VRT again.")
    return source
