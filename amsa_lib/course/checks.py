"""Run an exercise's check, and compare an answer's result with the solution's without revealing it."""

import linecache
import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from time import monotonic
from types import FrameType
from typing import Any, NamedTuple

import numpy as np
import torch
from pandas.api.types import is_numeric_dtype

from amsa_lib.utils.device import use_seed

TIMEOUT_SECONDS = 15  # for one exercise's check

type Answer = Callable[..., Any]


class Exercise(NamedTuple):
    solution: Answer  # the lesson shows its source, and `check` compares with its results
    check: Callable[[Answer], None]  # raises IncorrectAnswerError


class IncorrectAnswerError(Exception):
    """Its message gives the learner a hint, and then the input that failed."""


class CheckTimeout(BaseException):
    """Not a subclass of Exception, so that an `except Exception` in an answer's loop does not catch it."""


def get_exercise(number: str) -> Exercise:
    """Return the exercise with a `number` such as "4.1"."""
    lesson_number, index = map(int, number.split("."))
    module = import_module(f"amsa_lib.course.exercises.lesson_{lesson_number:02}")
    return module.EXERCISES[index - 1]


def grade_answer(exercise: str, answer: Answer) -> str:
    """Run the check of an `exercise` such as "4.1" on a function or class, and return the feedback.

    PyTorch's random generators are seeded during the check, and restored after it. After TIMEOUT_SECONDS,
    a trace function interrupts the next line in the module of `answer`. Unlike a signal, that works on
    Windows and in any thread, and never interrupts a library.
    """
    check = get_exercise(exercise).check
    deadline = monotonic() + TIMEOUT_SECONDS

    def enforce_deadline(frame: FrameType, *_: object) -> Any:
        if not is_answer_frame(frame, answer):
            return None
        if monotonic() > deadline:
            raise CheckTimeout
        return enforce_deadline  # Python then calls it before each line of this frame

    previous_trace = sys.gettrace()  # a debugger's, or None
    sys.settrace(enforce_deadline)
    try:
        with use_seed(0):
            check(answer)
    except NotImplementedError:
        return f"Exercise {exercise} is not implemented: replace its `raise` line, then run this cell again."
    except CheckTimeout:
        return f"Not yet. Your code was stopped after {TIMEOUT_SECONDS} seconds. Does each of its loops end?"
    except IncorrectAnswerError as error:
        return f"Not yet. {error}"
    except Exception as error:
        return f"Not yet. {describe_exception(error, answer)}"
    finally:
        sys.settrace(previous_trace)
    return "Correct."


def is_answer_frame(frame: FrameType, answer: Answer) -> bool:
    """Whether `frame` runs code of the module of `answer`. In a notebook, that is any cell."""
    return frame.f_globals.get("__name__") == getattr(answer, "__module__", None)


def describe_exception(error: Exception, answer: Answer) -> str:
    """Name `error` and the learner's last line in its traceback. With no such line, the check raised it."""
    source = "Your function or its result lacks what the exercise asks for, so the check"
    for frame, line_number in traceback.walk_tb(error.__traceback__):
        if is_answer_frame(frame, answer):
            line = linecache.getline(frame.f_code.co_filename, line_number)
            source = f"Your line `{line.strip()}`"
    message = f"{source} raised {type(error).__name__}: {error}"
    if "device" in str(error):
        return f"A tensor is on the wrong device. Create it with `device=`, or move it with `.to`. {message}"
    return message


def assert_result(actual: object, expected: object, case: str, *common_errors: tuple[object, str]) -> None:
    """Raise IncorrectAnswerError unless `actual` is close to `expected`.

    Args:
        actual: The result of the learner's function.
        expected: The correct result.
        case: A description of the input.
        *common_errors: Pairs of a typical incorrect result and its hint.
    """
    if is_close(actual, expected):
        return
    if actual is None:
        raise IncorrectAnswerError("Your function returned None. Is its `return` missing?")
    array = convert_to_array(actual)
    expected_shape = convert_to_array(expected).shape
    if array.shape != expected_shape:
        problem = f"the result's shape should be {expected_shape}, not {array.shape}"
    elif array.size > 4:
        problem = "the result is incorrect"
    else:
        problem = f"the result {np.array2string(array.ravel().squeeze(), precision=3)} is incorrect"
    message = f"For {case}, {problem}."
    for result, hint in common_errors:
        if is_close(actual, result):
            raise IncorrectAnswerError(f"{hint} {message}")
    raise IncorrectAnswerError(message)


def is_close(first: object, second: object) -> bool:
    """Whether two results have the same shape and values. Numbers may differ by a rounding error."""
    a = convert_to_array(first)
    b = convert_to_array(second)
    if a.shape == b.shape and is_numeric_dtype(a) and is_numeric_dtype(b):
        return np.allclose(a, b, rtol=1e-3, atol=1e-4, equal_nan=True)
    return np.array_equal(a, b)


def convert_to_array(value: object) -> np.ndarray:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
    return np.asarray(value)
