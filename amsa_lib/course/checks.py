"""Run an exercise's check, and compare an answer's result with the solution's without revealing it."""

import linecache
import traceback
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from pandas.api.types import is_numeric_dtype

from amsa_lib.utils.device import use_seed

type Answer = Callable[..., Any]


class Exercise(NamedTuple):
    solution: Answer  # the lesson shows its source, and `check` compares with its results
    check: Callable[[Answer], None]  # raises IncorrectAnswerError


class IncorrectAnswerError(Exception):
    """Its message gives the learner a hint, and then the input that failed."""


def get_exercise(number: str) -> Exercise:
    """Return the exercise with a `number` such as "4.1"."""
    lesson_number, index = map(int, number.split("."))
    module = import_module(f"amsa_lib.course.exercises.lesson_{lesson_number:02}")
    return module.EXERCISES[index - 1]


def grade_answer(exercise: str, answer: Answer) -> str:
    """Run the check of an `exercise` such as "4.1" on a function or class, and return the feedback.

    PyTorch's random generators are seeded during the check, and restored after it.
    """
    check = get_exercise(exercise).check
    try:
        with use_seed(0):
            check(answer)
    except NotImplementedError:
        return f"Exercise {exercise} is not implemented: replace its `raise` line, then run this cell again."
    except IncorrectAnswerError as error:
        return f"Not yet. {error}"
    except Exception as error:
        return f"Not yet. {describe_exception(error, answer)}"
    return "Correct."


def describe_exception(error: Exception, answer: Answer) -> str:
    """Name `error`, and the last line that it passed through in the namespace of `answer`."""
    module_name = getattr(answer, "__module__", None)
    location = "Your code"
    for frame, line_number in traceback.walk_tb(error.__traceback__):
        line = linecache.getline(frame.f_code.co_filename, line_number).strip()
        if line and frame.f_globals.get("__name__") == module_name:
            location = f"Your line `{line}`"
    message = f"{location} raised {type(error).__name__}: {error}"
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
