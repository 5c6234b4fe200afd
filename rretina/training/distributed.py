"""The replicas of a run, on one machine or several, and what their processes must agree on."""

import json
import os
import signal
import threading
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from rretina._errors import UserError
from rretina._log import logger
from rretina.devices.selection import local_devices
from rretina.devices.slurm import slurm_task


def _get_cluster_resolver() -> tf.distribute.cluster_resolver.ClusterResolver | None:
    """The cluster that TF_CONFIG or `srun` describes, if it has several processes."""
    resolvers = tf.distribute.cluster_resolver
    if os.environ.get("TF_CONFIG"):
        try:
            description = json.loads(os.environ["TF_CONFIG"])
            jobs, task = description["cluster"], description["task"]
            valid = set(jobs) <= {"chief", "worker"} and 0 <= int(task["index"]) < len(jobs[task["type"]])
        except ValueError, LookupError, TypeError:
            valid = False
        if not valid:
            raise UserError(
                'TF_CONFIG must look like {"cluster": {"worker": ["host0:2222", "host1:2222"]}, '
                '"task": {"type": "worker", "index": 0}}, with an index below the number of workers.'
            )
        return resolvers.TFConfigClusterResolver() if sum(map(len, jobs.values())) > 1 else None
    if slurm := slurm_task(os.environ):
        return resolvers.SimpleClusterResolver(
            tf.train.ClusterSpec({"worker": slurm.addresses}),
            task_type="worker",
            task_id=slurm.index,
            num_accelerators={"GPU": len(tf.config.get_visible_devices("GPU"))},
        )
    return None


def _restore_sigterm_handler() -> None:
    """TensorFlow's coordination service takes SIGTERM over at the C level, and only logs it."""
    handler = signal.getsignal(signal.SIGTERM)
    if handler is not None and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


def make_communication_options(communication: str, on_gpu: bool) -> tf.distribute.experimental.CommunicationOptions:
    """The options for `train.communication`. TensorFlow's own AUTO never selects NCCL, even within one node."""
    if communication == "nccl" and not on_gpu:
        raise UserError("train.communication=nccl needs GPUs, and this worker has none. Set it to auto or ring.")
    name = "NCCL" if on_gpu and communication != "ring" else "RING"
    experimental = tf.distribute.experimental
    return experimental.CommunicationOptions(implementation=experimental.CommunicationImplementation[name])


class Cluster:
    """The chief is the process with the first replica. It alone reads and writes the run directory."""

    def __init__(self, communication: str = "auto") -> None:
        resolver = _get_cluster_resolver()
        self.on_gpu = bool(tf.config.get_visible_devices("GPU"))
        self.worker_count, self.is_chief = 1, True
        if resolver:
            jobs = resolver.cluster_spec().as_dict()
            self.worker_count = sum(map(len, jobs.values()))
            self.is_chief = resolver.task_id == 0 and (resolver.task_type == "chief" or "chief" not in jobs)
            options = make_communication_options(communication, self.on_gpu)
            logger.info(f"Waiting for all {self.worker_count} workers to start...")
            self.strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, options)
            _restore_sigterm_handler()
        else:
            devices = local_devices()
            self.strategy = (
                tf.distribute.MirroredStrategy(devices) if devices[1:] else tf.distribute.OneDeviceStrategy(devices[0])
            )
        self.replica_count: int = self.strategy.num_replicas_in_sync
        self.local_devices: tuple[str, ...] = tuple(self.strategy.extended.worker_devices)

    def describe(self) -> str:
        summary = f"{self.replica_count} replica{'s' * (self.replica_count > 1)}"
        summary += f" on {self.worker_count} workers" if self.worker_count > 1 else ""
        if not self.on_gpu:
            return f"CPU ONLY, {summary}. Training is far faster on a GPU; `rretina doctor` says why none is used."
        gpus = tf.config.get_visible_devices("GPU")
        names = [tf.config.experimental.get_device_details(gpu).get("device_name", gpu.name) for gpu in gpus]
        unused_count = len(tf.config.list_physical_devices("GPU")) - len(gpus)
        return f"GPU, {summary}: {', '.join(names)}{f' ({unused_count} more not used)' if unused_count else ''}"

    def broadcast_variables(self, variables: Sequence[tf.Variable]) -> None:
        """Give every worker the chief's values, so that workers need no shared disk."""

        def copy() -> None:
            totals = tf.distribute.get_replica_context().all_reduce("SUM", [mask_other_replicas(v) for v in variables])
            for variable, total in zip(variables, totals, strict=True):
                tf.raw_ops.AssignVariableOp(resource=variable.handle, value=total)

        if self.worker_count > 1:
            tf.function(lambda: self.strategy.run(copy), autograph=False)()

    def broadcast(self, values: Sequence[float]) -> list[float]:
        """The chief's `values`. No worker returns until all have called, however long that takes."""
        return self.sum_over_workers(values if self.is_chief else [0.0] * len(values))

    def broadcast_text(self, text: str) -> str:
        """The chief's `text`."""
        length = int(self.broadcast([len(text)])[0])
        codes = self.broadcast([ord(letter) for letter in text] if self.is_chief else [0] * length)
        return "".join(chr(int(code)) for code in codes)

    def sum_over_workers(self, values: Sequence[float]) -> list[float]:
        """The sums of all workers' `values`."""
        if self.worker_count == 1:
            return list(values)
        own, local_replicas = tf.constant(np.array(values, np.float64)), self.replica_count // self.worker_count

        def mask_local_replicas() -> tf.Tensor:
            replica = tf.distribute.get_replica_context().replica_id_in_sync_group
            return tf.where(tf.equal(replica % local_replicas, 0), own, tf.zeros_like(own))

        def compute_sum() -> tf.Tensor:
            return self.strategy.reduce("SUM", self.strategy.run(mask_local_replicas), None)

        return tf.function(compute_sum, autograph=False)().numpy().tolist()


def mask_other_replicas(value: tf.Tensor) -> tf.Tensor:
    """`value` on the first replica and zeros on the rest, so that a sum over replicas spreads it."""
    replica = tf.distribute.get_replica_context().replica_id_in_sync_group
    return tf.where(tf.equal(replica, 0), value, tf.zeros_like(value))
