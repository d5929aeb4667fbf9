"""Walks side by side on threads."""

import threading
from contextvars import copy_context

import pytest

from amortix_model.runtime import threads
from amortix_model.runtime.base import finish
from amortix_model.runtime.threads import SHARING, side_by_side


def walk(steps, taken, step=lambda: None):
    for left in reversed(range(steps)):
        step()
        taken.append((left, threading.current_thread()))
        yield left


@pytest.mark.parametrize("in_step", [False, True])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_every_step_is_taken_once_and_in_order(count, in_step, monkeypatch):
    monkeypatch.setattr(threads, "LEASE_SECONDS", 1e-5)
    taken = {steps: [] for steps in (1, 300, 2, 40, 7, 500)}
    finish(side_by_side([walk(*each) for each in taken.items()], count, in_step))
    for steps, own in taken.items():
        assert [left for left, _ in own] == list(reversed(range(steps)))


def test_another_thread_does_not_wait_for_the_callers_step():
    ended, taken = threading.Event(), []
    slow = walk(1, [], lambda: ended.wait(60) or pytest.fail("the other walk stood still"))
    quick = walk(50, taken, lambda: len(taken) == 49 and ended.set())
    finish(side_by_side([slow, quick], 2, False))
    assert len(taken) == 50


def test_half_of_the_threads_are_left_to_other_work():
    taken = []
    copy_context().run(lambda: SHARING.set(True) and finish(side_by_side([walk(9, taken), walk(9, taken)], 2, False)))
    assert {thread for _, thread in taken} == {threading.current_thread()}


def test_another_threads_error_is_raised_and_closing_ends_its_work():
    began, taken = threading.Event(), []
    with pytest.raises(ZeroDivisionError):
        finish(side_by_side([walk(1, [], lambda: began.wait(60)), walk(1, [], lambda: began.set() or 1 / 0)], 2, False))

    began.clear()
    endless = walk(10**12, taken, began.set)
    steps = side_by_side([walk(9, [], lambda: began.wait(60)), endless], 2, False)
    next(steps)
    steps.close()
    count = len(taken)
    assert next(endless) == 10**12 - 1 - count
