"""What the names of a data set's folders say about the files in them."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import takewhile

from rretina._names import scene_name

_IMAGE_FOLDER = re.compile(r"(jpeg|png|all)?(images?|imgs?)(?![a-z])", re.IGNORECASE)
_LABEL_FOLDER = re.compile(r"(labeltxt|labelxmls?|labels?|annotations?|annfiles|anns?|xmls?)(?![a-z])", re.IGNORECASE)
_DRONE_VEHICLE_FOLDER = re.compile(r"(train|val|test)(img|label)(r?)", re.IGNORECASE)
_SPLIT_WORD = re.compile(
    r"(?<![a-z])(trainval|train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)(?![a-z])", re.IGNORECASE
)
_SPLIT_SPELLINGS = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}
# Words that say nothing of what the images show, so that `train_set_v2` is no more than `train`.
_FILLER = re.compile(r"[a-z]|(data)?sets?|data|splits?|parts?|instances|coco|json|txt|gt|obb|dota|yolo|voc")

Parts = tuple[str, ...]


def is_image_folder(name: str) -> bool:
    return _IMAGE_FOLDER.match(name) is not None


def is_label_folder(name: str) -> bool:
    return _LABEL_FOLDER.match(name) is not None


def is_split_folder(name: str) -> bool:
    """Whether a name is a split's and says nothing else, as `val`, `val2017` and `images_val`."""
    return _SPLIT_WORD.search(name) is not None and not any(_other_words(name))


def spelt_out(parts: Sequence[str]) -> Parts:
    """A path with DroneVehicle's names taken apart: `trainimgr` is `train/infrared/img`."""
    result: list[str] = []
    for part in parts:
        found = _DRONE_VEHICLE_FOLDER.fullmatch(part)
        result += (found[1], "infrared" if found[3] else "visible", found[2]) if found else (part,)
    return tuple(result)


def without_role(name: str) -> str:
    """What twin folders have in common: `2` for `images2` and `labels2`."""
    role = _IMAGE_FOLDER.match(name) or _LABEL_FOLDER.match(name)
    return name[role.end() if role else 0 :].lower()


def collection_of(parts: Sequence[str]) -> Parts:
    """The folders of a path that tell one collection from another: `("east", "2")` for `east/train/images2`."""
    collection = []
    for part in parts:
        if is_image_folder(part) or is_label_folder(part):
            collection += re.findall(r"^[\W_]*(\d+)$", without_role(part))
        elif not re.fullmatch(r"[\W\d_]*", rest := _SPLIT_WORD.sub("", part)) or rest == part:
            collection.append(part.lower())
    return tuple(collection)


def backwards(parts: Sequence[str]) -> Parts:
    """A path from its last part to its first, in the form in which names are compared."""
    return tuple(scene_name(part).casefold() for part in reversed(parts))


def shared_ending(a: Sequence[str], b: Sequence[str]) -> int:
    """How many of their last parts two paths have in common."""
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(backwards(a), backwards(b), strict=False)))


def split_name(name: str) -> str:
    """One spelling for each split: `Valid` is `val`."""
    return _SPLIT_SPELLINGS.get(name.strip().lower(), name.strip().lower())


def usual_split(parts: Sequence[str]) -> str | None:
    """Which of train, val, trainval and test a path mentions: as a whole part, or else as a word in one."""
    words = (find(part) for find in (_SPLIT_WORD.fullmatch, _SPLIT_WORD.search) for part in reversed(parts))
    return next((split_name(word[1]) for word in words if word), None)


def splits_by_name(paths: Collection[Parts], with_scenes: Collection[Parts]) -> dict[Parts, str | None]:
    """The split of each of a data set's paths, of which `with_scenes` are those that hold its scenes.

    A name that only contains a split's word, as `train_station` does, is one only if all the scenes then have a split.
    """
    names, sure = _with_split_words(paths), sure_split_names(paths)
    likely = sure | {name for name in names if not all(_other_words(name))}  # The word starts or ends the name.
    all_are_split = all(not likely.isdisjoint(parts) for parts in with_scenes)
    splits = {}
    for parts in paths:
        split = usual_split([part for part in parts if part in sure])
        splits[parts] = split or (usual_split(parts) if all_are_split else None)
    return splits


def sure_split_names(paths: Collection[Parts]) -> set[str]:
    """`val2017` is a split, and so is `ships_val` beside `ships_train`."""
    names, splits_beside = _with_split_words(paths), defaultdict(set)
    for name in names:
        splits_beside[_other_words(name)].add(usual_split([name]))
    return {name for name in names if is_split_folder(name) or len(splits_beside[_other_words(name)]) > 1}


def _with_split_words(paths: Collection[Parts]) -> set[str]:
    return {part for parts in paths for part in parts if _SPLIT_WORD.search(part)}


def _other_words(name: str) -> tuple[Parts, Parts]:
    """The words before and after a split's own, without numbers and filler."""
    before, _, after = _SPLIT_WORD.split(name, maxsplit=1)
    return _telling_words(before), _telling_words(after)


def _telling_words(text: str) -> Parts:
    words = re.findall(r"[^\W\d_]+", text.lower())
    return tuple(w for w in words if not (_FILLER.fullmatch(w) or is_image_folder(w) or is_label_folder(w)))
