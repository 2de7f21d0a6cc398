"""The rules that all exercise checks share: the timeout, and the attribution of an exception."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from lesson_utils import grade_code, grade_edit, read_exercise

from amsa_lib.course import checks

CHECK_ERROR = "Not yet. Your function or its result lacks what the exercise asks for, so the check raised"
TIMEOUT_FEEDBACK = "Not yet. Your code was stopped after 0.5 seconds. Does each of its loops end?"
INFINITE_LOOPS = {
    "one_line": """
def nms(*arguments, **options):
    while True: pass
""",
    "best_box_is_never_removed": """
def nms(boxes, scores, threshold, overlap):
    order = np.argsort(-scores)
    while len(order):
        order = order[overlap(boxes[order[:1]], boxes[order])[0] >= threshold]
""",
    "helper_with_exception_handler": """
import time

def wait_forever():
    while True:
        try:
            time.sleep(0.01)
        except Exception:
            pass

def nms(*arguments, **options):
    return wait_forever()
""",
}


@pytest.fixture
def short_timeout(monkeypatch):
    monkeypatch.setattr(checks, "TIMEOUT_SECONDS", 0.5)


@pytest.mark.parametrize("name", INFINITE_LOOPS)
def test_infinite_loop_times_out(name, short_timeout):
    assert grade_code("2.3", INFINITE_LOOPS[name]) == TIMEOUT_FEEDBACK


def test_timeout_applies_to_another_exercise_outside_the_main_thread(short_timeout):
    with ThreadPoolExecutor() as executor:
        future = executor.submit(grade_edit, "0.1", "    return", "    while True: pass\n    return")
    assert future.result() == TIMEOUT_FEEDBACK


@pytest.mark.parametrize(
    "code", [INFINITE_LOOPS["one_line"], read_exercise("2.3").solution], ids=["timeout", "correct"]
)
def test_previous_trace_function_is_restored(code, short_timeout):
    def trace_nothing(frame, event, argument):
        return None

    original_trace = sys.gettrace()
    sys.settrace(trace_nothing)
    try:
        grade_code("2.3", code)
        assert sys.gettrace() is trace_nothing
    finally:
        sys.settrace(original_trace)


def test_key_error_in_the_check_is_not_attributed_to_the_answer(monkeypatch):
    exercise = checks.Exercise(dict, lambda answer: answer()["face"])
    monkeypatch.setattr(checks, "get_exercise", lambda number: exercise)
    assert grade_code("2.3", "def nms():\n    return {}") == f"{CHECK_ERROR} KeyError: 'face'"


def test_result_with_too_few_values_is_not_attributed_to_a_line():
    feedback = grade_edit("2.1", "return boxes, scores[rows, columns]", "return (boxes,)")
    assert feedback.startswith(f"{CHECK_ERROR} ValueError: not enough values to unpack")


def test_missing_parameter_is_named():
    feedback = grade_code("2.3", "def nms(boxes, scores, threshold):\n    return []")
    assert feedback.startswith(f"{CHECK_ERROR} TypeError") and "'overlap'" in feedback


def test_key_error_in_the_answer_names_its_line():
    feedback = grade_edit("0.1", "scores - mean_scores", 'scores["Joy"]')
    assert feedback == """Not yet. Your line `evidence = scores["Joy"]` raised KeyError: 'Joy'"""
