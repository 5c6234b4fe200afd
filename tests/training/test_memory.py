import pytest

pytestmark = pytest.mark.slow


def memory_limit(megabytes):
    """TensorFlow's allocator with a limit fails as a full GPU does."""
    # One op at a time, so that the same allocation fails in every run: Eigen crashes if it is its scratch space.
    # The same kernels on every CPU, too: oneDNN's need other amounts of memory.
    return {"TF_CPU_BFC_MEM_LIMIT_IN_MB": str(megabytes), "TF_NUM_INTEROP_THREADS": "1", "TF_ENABLE_ONEDNN_OPTS": "0"}


def test_running_out_of_memory_halves_the_micro_batch_and_keeps_the_batch(new_run):
    run = new_run({"train.crop_size": 1024, "train.batch_size": 8})
    run.train("--steps", 1)
    output = run.train("--steps", 2, env=memory_limit(330))
    assert "micro-batch of 4 and --accumulate 2; the batch stays 8" in output
    assert output.count("resuming at step 1") >= 2
    assert [line["step"] for line in run.metrics()] == [1, 2]


def test_several_replicas_restart_in_a_new_process_and_end_with_advice(new_run):
    # One tile's logits take 655 MB and all else little, so the pool is never nearly full, where kernels can crash.
    classes = ("ship", *(f"class{number}" for number in range(1, 10_000)))
    levels = {"model.min_level": 2, "model.max_level": 2}
    run = new_run({"data.classes": classes, "train.crop_size": 512, "train.batch_size": 4, **levels})
    output = run.train("--steps", 1, "--cpu-replicas", 2, env=memory_limit(500), status=1)
    assert output.count("Devices: ") == 2 and "2 replica(s) x 2 accumulated x 1" in output
    assert "one tile at a time" in output and "train.recompute" in output
