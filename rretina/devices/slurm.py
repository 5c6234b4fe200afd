"""A task's position in a Slurm job step, from the variables that `srun` sets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

from rretina._errors import UserError

_PORTS = range(20_000, 30_000, 16)  # Jobs that share a node get different ones.


@dataclass(frozen=True)
class SlurmTask:
    addresses: list[str]  # Of all tasks, node by node in Slurm's own order.
    index: int  # This task's, among those.
    local_index: int
    tasks_on_node: int
    gpus_on_node: int | None
    has_own_gpus: bool  # Slurm shows it only those.

    def own_gpus(self, visible: int) -> range:
        """Which of the GPUs that it sees are this task's. With `--gres`, every task of a node sees them all."""
        if self.has_own_gpus or visible < (self.gpus_on_node or 2):
            return range(visible)
        each, rest = divmod(visible, self.tasks_on_node)
        if rest:
            raise UserError(
                f"The {self.tasks_on_node} Slurm tasks on this node cannot divide its {visible} GPU(s) evenly. "
                "Start one task for each node, or one for each GPU."
            )
        return range(self.local_index * each, (self.local_index + 1) * each)


def slurm_task(environment: Mapping[str, str]) -> SlurmTask | None:
    """None unless `srun` started several tasks. TF_CONFIG, where it is set, describes the cluster instead."""
    if environment.get("TF_CONFIG") or environment.get("SLURM_STEP_NUM_TASKS", "1") == "1":
        return None
    try:
        return _read_task(environment)
    except (LookupError, ValueError) as error:
        raise UserError(
            f"Cannot read the Slurm step's variables ({error!r}). Describe the cluster in TF_CONFIG."
        ) from None


def _read_task(environment: Mapping[str, str]) -> SlurmTask:
    hosts = expand_hosts(environment["SLURM_STEP_NODELIST"])
    counts = _task_counts(environment["SLURM_STEP_TASKS_PER_NODE"])
    tasks = [(node, local) for node, count in enumerate(counts) for local in range(count)]
    # The rank alone does not give the node, since --distribution can deal ranks out in any order.
    if "SLURM_NODEID" in environment and "SLURM_LOCALID" in environment:
        own = int(environment["SLURM_NODEID"]), int(environment["SLURM_LOCALID"])
    else:
        own = tasks[int(environment["SLURM_PROCID"])]
    first_port = _PORTS[int(environment.get("SLURM_JOB_ID", 0)) % len(_PORTS)]
    return SlurmTask(
        addresses=[f"{hosts[node]}:{first_port + local}" for node, local in tasks],
        index=tasks.index(own),
        local_index=own[1],
        tasks_on_node=counts[own[0]],
        gpus_on_node=int(environment["SLURM_GPUS_ON_NODE"]) if "SLURM_GPUS_ON_NODE" in environment else None,
        has_own_gpus="SLURM_GPUS_PER_TASK" in environment or "gpu" in environment.get("SLURM_TRES_PER_TASK", ""),
    )


def expand_hosts(hostlist: str) -> list[str]:
    """`gpu[9-10],r[1-2]n01` -> gpu9, gpu10, r1n01, r2n01. TensorFlow's resolver would sort gpu10 before gpu9."""
    hosts = []
    for pattern in re.findall(r"(?:\[[^\]]*\]|[^,\[])+", hostlist):
        pieces = re.split(r"\[([^\]]*)\]", pattern)  # Text and ranges take turns.
        choices = [_numbers(piece) if index % 2 else [piece] for index, piece in enumerate(pieces)]
        hosts += ["".join(parts) for parts in product(*choices)]
    return hosts


def _numbers(ranges: str) -> list[str]:
    """`08-10,15` -> 08, 09, 10, 15."""
    numbers = []
    for span in ranges.split(","):
        first, _, last = span.partition("-")
        numbers += [str(number).zfill(len(first)) for number in range(int(first), int(last or first) + 1)]
    return numbers


def _task_counts(text: str) -> list[int]:
    """`2(x3),1` -> 2, 2, 2, 1."""
    counts = []
    for part in text.split(","):
        count, _, repeats = part.removesuffix(")").partition("(x")
        counts += [int(count)] * int(repeats or 1)
    return counts
