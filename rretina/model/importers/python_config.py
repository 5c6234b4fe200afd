"""The values in an mmcv config, which is Python text. It is read as a syntax tree, and never run."""

import ast
import warnings
from dataclasses import dataclass
from typing import Any

from rretina._errors import UserError

MAX_LENGTH = 200_000  # Characters. A whole config has about 10,000.
_MAX_KEYS = 200


@dataclass(frozen=True, repr=False)
class Computed:
    """Stands for an expression that would have to be run. It is an error only where a model depends on it."""

    line: int

    def __repr__(self) -> str:
        return f"code on line {self.line}"


def _evaluate_node(node: ast.expr, names: dict[str, Any]) -> Any:
    match node:
        case ast.Constant(value) if not isinstance(value, int) or value < 2**64:
            return value
        case ast.UnaryOp(ast.USub(), operand) if isinstance(number := _evaluate_node(operand, names), int | float):
            return -number
        case ast.Name(name) if name in names:
            return names[name]
        case ast.List(items) | ast.Tuple(items):
            return [_evaluate_node(item, names) for item in items]
        case ast.Call(ast.Name("dict"), [], keywords):
            return _read_keyword_dict(keywords, names)
        case ast.Dict(keys, values) if all(isinstance(key, ast.Constant) for key in keys):
            return {
                _evaluate_node(key, names): _evaluate_node(value, names)
                for key, value in zip(keys, values, strict=True)
                if key
            }
    return Computed(node.lineno)


def _read_keyword_dict(keywords: list[ast.keyword], names: dict[str, Any]) -> dict[str, Any] | Computed:
    result = {}
    for keyword in keywords:
        value = _evaluate_node(keyword.value, names)
        if keyword.arg:
            result[keyword.arg] = value
        elif isinstance(value, dict) and len(value) <= _MAX_KEYS:  # As in dict(type="Normalize", **statistics).
            result.update(value)
        else:
            return Computed(keyword.lineno)
    return result


def read_python_config(text: str) -> dict[str, Any]:
    """The top-level names and their values, with lists for tuples."""
    if len(text) > MAX_LENGTH:
        raise UserError(f"its config is longer than the limit of {MAX_LENGTH:,} characters")
    names: dict[str, Any] = {}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Such as for the backslashes in a Windows path.
            statements = ast.parse(text).body
        for statement in statements:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    names[name] = _evaluate_node(value, names)
                case ast.Import() | ast.ImportFrom() | ast.Expr(ast.Constant()):
                    pass
                case _:
                    raise UserError(f"line {statement.lineno} of its config is code that would have to be run")
    except UserError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise UserError(f"its config is not readable Python ({error})") from None
    return names
