import multiprocessing
import os
import signal

import pytest

from kerneltide.analysis.workers import forked_map
from kerneltide.base.errors import InputError, KerneltideError


def test_answers_come_in_the_order_of_the_items_whichever_is_ready_first():
    last_is_done = multiprocessing.get_context("fork").Event()

    def square(number):
        if number == 0:
            assert last_is_done.wait(60)
        elif number == 9:
            last_is_done.set()
        return number**2

    assert list(forked_map(square, range(10), 3)) == [number**2 for number in range(10)]


def test_an_error_comes_after_the_answers_before_it_and_leaves_no_worker():
    def check(number):
        if number == 2:
            raise InputError("two")
        return number

    before = set(multiprocessing.active_children())
    answers = forked_map(check, range(5), 2)
    assert [next(answers), next(answers)] == [0, 1]
    with pytest.raises(InputError, match="two"):
        next(answers)
    assert set(multiprocessing.active_children()) <= before


def test_a_worker_that_is_killed_is_an_error_with_advice():
    with pytest.raises(KerneltideError, match="try --processes 1"):
        list(forked_map(lambda _: os.kill(os.getpid(), signal.SIGKILL), range(4), 2))
