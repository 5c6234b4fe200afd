"""Errors whose message says all there is to say, so that commands print no traceback."""

import importlib.util
from pathlib import Path


class UserError(ValueError):
    """Bad input. The message names the cause and the remedy; commands print it alone and exit with status 2."""


class RunStopped(RuntimeError):
    """Training cannot go on, though the input was valid. Commands print the message and exit with status 1."""


class NeedsNewProcess(RunStopped):
    """Memory ran out on one of several replicas, which can leave their links aborted for the life of the process."""

    def __init__(self, accumulate: int) -> None:
        super().__init__(f"Out of memory. Restart Python, and resume with train.accumulate={accumulate}.")
        self.accumulate = accumulate


def install_advice(extra: str) -> str:
    """How to add an extra. The project is on no package index, so the command names where this copy came from."""
    checkout = Path(__file__).parents[1]
    if (checkout / "pyproject.toml").is_file():
        return f'Install the {extra} extra: pip install -e "{checkout}[{extra}]"'
    return f'Install the {extra} extra: in a clone of rretina, run pip install ".[{extra}]"'


def require_extra(extra: str, module: str, purpose: str) -> None:
    """Raise "<purpose> needs <module>", with the remedy, unless `module` is installed."""
    if importlib.util.find_spec(module) is None:
        raise UserError(f"{purpose} needs {module}. {install_advice(extra)}")
