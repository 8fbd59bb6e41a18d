"""Which source's metrics become reports, when a trial both reports and logs to other libraries."""

import pytest

from jupysweep.trial.node.reports import Reports


@pytest.fixture
def reports():
    order = {"call": {"metrics": ["loss"]}, "history": {"last": 0, "kept": 0, "earlier": []}}
    return Reports(order, None, None)


def give(reports, row, **details):
    return reports.reported({"op": "metrics", "row": row, "step": None, **details}, "")


def test_a_logged_copy_of_a_reported_metric_is_dropped(reports):
    assert give(reports, {"loss": 3}, id=7) == {"op": "report", "row": {"step": 1, "loss": 3}, "id": 7}
    assert give(reports, {"loss": 3, "train/epoch": 1}, logged="wandb") is None
    assert give(reports, {"loss": 3, "lr": 0.1}, logged="wandb")["row"] == {"step": 2, "lr": 0.1}
    assert give(reports, {"loss": 2})["row"] == {"step": 2, "loss": 2}


def test_a_first_value_that_was_logged_and_then_reported_counts_once(reports):
    give(reports, {"loss": 3}, logged="wandb")
    assert give(reports, {"loss": 3, "acc": 0.5}) == {"op": "report", "row": {"step": 1, "acc": 0.5}}


def test_a_better_source_withdraws_the_rows_of_a_worse_one(reports):
    give(reports, {"loss": 3}, logged="wandb")
    give(reports, {"loss": 2}, logged="wandb")
    assert give(reports, {"loss": 2.5}) == {"op": "report", "row": {"step": 1, "loss": 2.5}, "kept": 0}


def test_a_summary_does_not_replace_what_the_trial_reported(reports):
    give(reports, {"loss": 3})
    reports.summarized({"loss": 1, "acc": 0.9})
    assert reports.completed({}) == {"state": "complete", "result": {"acc": 0.9}}


def test_several_models_need_a_returned_objective(reports):
    give(reports, {"loss": 3}, models=2)
    assert "trained 2 models" in reports.completed({})["error"]
    assert reports.completed({"loss": 2}) == {"state": "complete", "result": {"loss": 2}}
