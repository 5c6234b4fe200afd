import pytest

from rretina import UserError
from rretina.devices.slurm import expand_hosts, slurm_task


def task(hosts="gpu[9-10]", per_node="4(x2)", **variables):
    step = {"STEP_NUM_TASKS": 8, "STEP_NODELIST": hosts, "STEP_TASKS_PER_NODE": per_node, "JOB_ID": 1} | variables
    return slurm_task({f"SLURM_{name}": str(value) for name, value in step.items()})


def test_host_lists_keep_their_order_and_their_zeros():
    expected = "gpu9 gpu10 login a08 a09 a10 a15 r1n0-ib r1n1-ib r2n0-ib r2n1-ib"
    assert expand_hosts("gpu[9-10],login,a[08-10,15],r[1-2]n[0-1]-ib") == expected.split()


def test_a_task_is_addressed_on_the_node_that_it_runs_on():
    first = task(per_node="1(x2)", PROCID=0)
    assert (first.addresses, first.index) == (["gpu9:20016", "gpu10:20016"], 0)
    cyclic = task(per_node="2,3", PROCID=1, NODEID=1, LOCALID=0)
    assert cyclic.addresses[cyclic.index] == "gpu10:20016" and len(set(cyclic.addresses)) == 5


@pytest.mark.parametrize(
    ("variables", "visible", "expected"),
    [
        ({"GPUS_ON_NODE": 4}, 4, [2]),
        ({}, 8, [4, 5]),
        ({"GPUS_ON_NODE": 4}, 1, [0]),
        ({"GPUS_ON_NODE": 16}, 4, [0, 1, 2, 3]),
        ({"GPUS_PER_TASK": 4}, 4, [0, 1, 2, 3]),
        ({}, 0, []),
    ],
)
def test_tasks_that_see_the_same_gpus_divide_them(variables, visible, expected):
    assert list(task(PROCID=6, **variables).own_gpus(visible)) == expected


def test_mistakes_are_named():
    with pytest.raises(UserError, match="4 Slurm tasks on this node cannot divide its 2 GPU"):
        task(PROCID=0, GPUS_ON_NODE=2).own_gpus(2)
    with pytest.raises(UserError, match=r"SLURM_PROCID.*TF_CONFIG"):
        task()
    assert task(STEP_NUM_TASKS=1) is None and slurm_task({}) is None
