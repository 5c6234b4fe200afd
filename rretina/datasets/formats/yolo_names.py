"""The class names of YOLO's class numbers, from the data set's YAML or classes.txt."""

from pathlib import Path
from typing import Any

from rretina._errors import UserError
from rretina._names import class_key
from rretina.datasets.formats.common import Context
from rretina.datasets.formats.label_file import LabelFile
from rretina.datasets.formats.values import to_name
from rretina.datasets.text import list_lines, split_lines

YAML_SUFFIXES = (".yaml", ".yml")


def class_name(number: float, path: Path, context: Context) -> str:
    """The name of a class number in the label file `path`, or a ValueError."""
    names = _nearest_names(path.parent, context)
    if number < 0 or number % 1 or (names and number not in names):
        raise ValueError(f"there is no class number {number:g}. Correct it, or add its name to the YAML or classes.txt")
    if names:
        return names[int(number)]
    if context.classes_are_fixed and class_key(f"{number:g}") not in context.known:
        raise UserError(f"YOLO class numbers need names. List them in {context.root / 'classes.txt'}.")
    return f"{number:g}"


def read_yaml(file: LabelFile) -> dict[str, Any]:
    """The keys of a YAML file. Every value is text, so a class called `no` or `007` stays that."""
    import yaml

    try:
        document = yaml.load(file.text.replace("\t", "  ").replace("\xa0", " "), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{file.path}, line {mark.line + 1}" if mark else file.path
        raise UserError(f"{where}: not valid YAML. Write the class names as `names: [plane, ship]`.") from None
    return document if isinstance(document, dict) else {}


def _nearest_names(folder: Path, context: Context) -> dict[int, str] | None:
    """The nearest list of names, up to two folders above the data's own, which may be a split's label folder."""
    if folder not in context.yolo_names:
        depth = len(folder.relative_to(context.root).parts) if folder.is_relative_to(context.root) else 0
        start = folder.absolute()
        sources = [*filter(None, [context.data_yaml]), *[start, *start.parents][: depth + 3]]
        found = (names for source in sources if (names := _names_of(source, context)))
        context.yolo_names[folder] = next(found, None)
        if context.yolo_names[folder] is None:
            context.note("folder", "whose classes no YAML or classes.txt names, so their numbers do", folder)
    return context.yolo_names[folder]


def _names_of(source: Path, context: Context) -> dict[int, str] | None:
    """The names in a YAML file, or in a folder's own files."""
    if source not in context.class_lists:
        context.class_lists[source] = _names_in(source, context) if source.is_dir() else _yaml_names(source, context)
    return context.class_lists[source]


def _names_in(folder: Path, context: Context) -> dict[int, str] | None:
    files = sorted(path for path in folder.glob("*.*") if not path.name.startswith(".") and path.is_file())
    yamls = [path for path in files if path.suffix.lower() in YAML_SUFFIXES]
    lists = {path: names for path in yamls if (names := _yaml_names(path, context))}
    if len({tuple(names.items()) for names in lists.values()}) > 1:
        raise UserError(f"{' and '.join(map(str, lists))} name different classes. Give the right one as the data set.")
    if lists:
        return next(iter(lists.values()))
    for path in files:
        if path.name.lower() == "classes.txt" or path.suffix.lower() == ".names":
            return _listed_names(path, context)
    return None


def _listed_names(path: Path, context: Context) -> dict[int, str]:
    """One name a line. A spreadsheet may have added a `sep=` line and empty cells."""
    file = LabelFile(path, context.options.encoding)
    names = [" ".join(line.rstrip(",;").split()) for line in list_lines(file.text) if not line.startswith("sep=")]
    context.assumed_encodings[path] = file.assumed_encoding
    if not all(line.strip(",; \t") for line in split_lines(file.text)) and any(names):
        context.note("list", "of classes with empty lines, which get no number (any title gets one)", path)
    return dict(enumerate(filter(None, names)))


def _yaml_names(path: Path, context: Context) -> dict[int, str] | None:
    file = LabelFile(path, context.options.encoding)
    if "names" not in file.text:
        return None
    names = read_yaml(file).get("names")
    context.assumed_encodings[path] = file.assumed_encoding
    pairs = names.items() if isinstance(names, dict) else enumerate(names) if isinstance(names, list) else ()
    try:
        return {int(index): to_name(name) for index, name in pairs}
    except ValueError:
        raise UserError(f"{path}: cannot read the class names. Write them as `names: [plane, ship]`.") from None
