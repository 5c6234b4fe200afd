import pytest

from rretina import UserError
from rretina.config import TrainConfig
from rretina.training.schedule import Schedule, get_increased_accumulation, get_micro_batch_size
from rretina.training.state import TrainingState


@pytest.mark.parametrize(("optimizer", "peak"), [("sgd", 16e-4), ("adamw", 4e-4)])
def test_the_rate_scales_with_the_batch(optimizer, peak):
    assert Schedule(TrainConfig(optimizer=optimizer, batch_size=32), 100).peak_rate == pytest.approx(peak)


def test_the_rate_warms_up_and_falls_over_epochs_or_minutes_alike():
    schedule = Schedule(TrainConfig(batch_size=2, epochs=10, warmup_epochs=0.2, max_minutes=10), 2000)
    rates = [schedule.get_learning_rate(TrainingState(step)) / 1e-4 for step in (0, 99, 199, 5000, 10_000)]
    assert rates == pytest.approx([0.005, 0.5, 1, 0.51, 0.02], rel=0.01)
    assert schedule.get_learning_rate(TrainingState(9, seconds=300)) == pytest.approx(0.51e-4)
    assert not schedule.is_finished(TrainingState(9999, seconds=599))
    assert schedule.is_finished(TrainingState(10_000)) and schedule.is_finished(TrainingState(9, seconds=600))


def test_a_batch_that_does_not_divide_lists_sizes_that_do():
    with pytest.raises(UserError, match="--batch-size 6, 12, 18"):
        get_micro_batch_size(TrainConfig(batch_size=8, accumulate=2), 3)


@pytest.mark.parametrize(("batch", "now", "then"), [(16, 1, 2), (16, 4, 8), (18, 1, 3), (14, 1, 7), (16, 8, None)])
def test_less_memory_keeps_the_batch(batch, now, then):
    assert get_increased_accumulation(TrainConfig(batch_size=batch, accumulate=now), 2) == then
