"""Lesson 07's checks, and the results and the device check of assignment 4, which follows it."""

import nbformat
import pytest
from lesson_utils import NOTEBOOKS, grade_code, grade_edit

import amsa_lib as amsa

WRONG_EDITS = [  # exercise, old, new, the start of the feedback
    ("7.1", "accuracies[label, cue]", "accuracies[cue, label]", "The row is the label"),
    ("7.1", "(predictions[in_group] == label)", "predictions[in_group]", "Where the label is absent"),
    ("7.1", "[in_group] == label", "[in_group] != label", "That is the error rate"),
    ("7.1", "np.full((2, 2), np.nan)", "np.zeros((2, 2))", "An empty group's accuracy is NaN"),
    ("7.2", "largest_size - len(group)", "largest_size", "Add only as many rows"),
    ("7.2", ", random_state=seed", "", "Two calls with the same seed"),
    ("7.2", "random_state=seed", "random_state=0", "Seeds 0 and 1"),
    ("7.2", "group.sample(", "group.sample(1, random_state=seed).sample(", "One row fills"),
    ("7.2", "replace=True, ", "", "Your line `parts.append("),
]
ASSIGNMENT = nbformat.read(NOTEBOOKS / "assignments" / "assignment_4_context_and_bias.ipynb", 4)
ASSIGNMENT_CELLS = {cell.id: cell.source for cell in ASSIGNMENT.cells if cell.cell_type == "code"}


@pytest.mark.parametrize(("exercise", "old", "new", "hint"), WRONG_EDITS)
def test_check_rejects_a_wrong_answer(exercise, old, new, hint):
    assert grade_edit(exercise, old, new).startswith(f"Not yet. {hint}")


@pytest.mark.parametrize(("size", "hint"), [("min", "Grow the small"), ("max", "are missing")])
def test_balance_check_rejects_an_answer_that_drops_rows(size, hint):
    code = f"""
def balance_groups(rows, columns, seed):
    groups = rows.groupby(columns)
    return groups.sample(groups.size().{size}(), replace=True, random_state=seed)
"""
    assert hint in grade_code("7.2", code)


def test_balance_check_accepts_duplicates_that_cycle_through_a_shuffled_group():
    code = """
def balance_groups(rows, columns, seed):
    groups = [group.sample(frac=1, random_state=seed) for _, group in rows.groupby(columns)]
    indices = np.arange(max(map(len, groups)))
    return pd.concat([group.iloc[indices % len(group)] for group in groups], ignore_index=True)
"""
    assert grade_code("7.2", code) == "Correct."


def test_assignment_methods_help_with_every_seed():
    namespace = {"amsa": amsa}
    for cell_id, source in ASSIGNMENT_CELLS.items():
        if cell_id != "a4_setup":
            exec(source, namespace)

    mean_loss, *remedies = namespace["results"].values()
    assert mean_loss["worst group"].max() < 0.3
    for table in remedies:
        assert table["worst group"].min() > 0.65 and table["overall"].max() < mean_loss["overall"].min()

    brier_scores = namespace["brier_scores"]["no body"]
    assert brier_scores["dropout"].max() < 0.8 * brier_scores["no dropout"].min()
    assert namespace["p_value_by_case"]["no body"] < 0.01
    assert namespace["importance_table"].idxmax().tolist() == ["body", "body", "body", "context"]


def run_dropout_tests(old, new):
    """Run task 3's test cells on its solution, with `old` replaced by `new`."""
    sources = [ASSIGNMENT_CELLS[f"a4_{name}"] for name in ("imports", "task3_answer")]
    sources += [ASSIGNMENT_CELLS[f"a4_task3_{name}"] for name in ("main", "edge_cases")]
    assert old in sources[1]
    sources[1] = sources[1].replace(old, new)
    exec("\n".join(sources), {})


@pytest.mark.parametrize(
    "expression",
    [
        "x * is_kept[:, [index]]",
        "x * is_kept[:, [index]].float()",
        "torch.where(is_kept[:, [index]], x, 0)",
        "x.masked_fill(~is_kept[:, [index]], 0)",
    ],
)
def test_dropout_check_rejects_a_mask_on_the_cpu(expression):
    solution = ASSIGNMENT_CELLS["a4_task3_answer"]
    answer = solution.replace(", device=first.device", "").replace("x * is_kept[:, [index]]", expression)
    with pytest.raises(AssertionError, match="on the features' device"):
        run_dropout_tests(solution, answer)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (", device=first.device)", ").to(first.device)"),
        ("return {name", "assert is_kept.any()\n        return {name"),
        ("return {name", "is_kept = is_kept.cpu().to(first.device)\n        return {name"),
        ("return {name", "is_kept.nonzero()\n        return {name"),
    ],
)
def test_dropout_check_accepts_answers_that_run_on_a_gpu(old, new):
    run_dropout_tests(old, new)
