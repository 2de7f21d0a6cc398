"""The widgets and the plots: controls, errors, custom categories, disabled branches and global state."""

import subprocess
import sys

import ipywidgets
import matplotlib
import numpy as np
import pytest
import torch

import amsa_lib as amsa
from amsa_lib.course import lesson_01, lesson_02, lesson_04, lesson_05, lesson_06
from amsa_lib.course.widgets import InteractiveImage, create_dropdown
from amsa_lib.errors import check_choice
from amsa_lib.visualization.curves import plot_curves
from amsa_lib.visualization.rendering import render_figure
from amsa_lib.visualization.style import RC_PARAMS

BOXES = np.array([[10, 10, 110, 110], [30, 30, 130, 130], [15, 15, 120, 110], [200, 200, 300, 300.0]])
CUSTOM_CATEGORIES = {"Engagement": "reading", "Happiness": "smiling", "Excitement": r"$\cheering$"}
HISTORY = [{"epoch": 1, "loss": 1, "val_loss": 2, "val_map": 30, "val_random_map": 20}]
FACTORIES = {  # each takes a function that returns a fixture by name
    "samples": lambda get: lesson_01.explore_samples(get("annotations")),
    "iou": lambda get: lesson_02.explore_iou(),
    "nms": lambda get: lesson_02.explore_nms(get("astronaut")[0], BOXES, np.array([0.9, 0.8, 0.7, 0.6])),
    "focal_loss": lambda get: lesson_04.explore_focal_loss(torch.randn(50, 26), torch.rand(50, 26) < 0.2),
    "threshold": lambda get: lesson_05.explore_threshold(get("report")),
    "errors": lambda get: lesson_05.explore_errors(get("report")),
    "prompts": lambda get: lesson_06.explore_prompts([get("astronaut")[0]] * 3, torch.randn(3, 512), "x"),
}


@pytest.fixture
def annotations(tiny_annotations):
    """Every category has a positive, and the default one has two pages of them."""
    row_numbers = np.arange(len(tiny_annotations))
    return tiny_annotations.assign(**{name: row_numbers % 26 != i for i, name in enumerate(amsa.CATEGORIES)})


@pytest.fixture(scope="module")
def model(tiny_run):
    return amsa.load(tiny_run)


@pytest.fixture(scope="module")
def report(model, tiny_annotations):
    return amsa.evaluate(model, tiny_annotations, "val")


def choose_other_value(control):
    if isinstance(control, ipywidgets.Dropdown):
        return next(option for option in control.options[::-1] if option != control.value)
    if isinstance(control, ipywidgets.Text):
        return "a sleeping cat"
    return control.max if control.value != control.max else control.min


@pytest.mark.parametrize("name", FACTORIES)
def test_each_control_changes_the_image_and_resetting_it_restores_the_image(name, request):
    torch.manual_seed(0)
    explorer = FACTORIES[name](request.getfixturevalue)
    initial_image = bytes(explorer.view.value)
    for parameter, control in explorer.controls.items():
        initial_value, control.value = control.value, choose_other_value(control)
        assert explorer.message.value == "" and bytes(explorer.view.value) != initial_image, parameter
        control.value = initial_value
        assert bytes(explorer.view.value) == initial_image, parameter


@pytest.mark.parametrize("disabled_branch", ["face", "body", "context"])
def test_widgets_and_plots_support_custom_categories_and_a_disabled_branch(
    disabled_branch, tiny_annotations, make_config, astronaut
):
    unused = [name for name in amsa.CATEGORIES if name not in CUSTOM_CATEGORIES]
    annotations = tiny_annotations.drop(columns=unused).rename(columns=CUSTOM_CATEGORIES)
    model = amsa.train(
        annotations, make_config("frozen", epochs=1, **{disabled_branch: False}), on_epoch=None
    )
    report, branches = amsa.evaluate(model, annotations, "val"), list(model.encoders)

    [panel] = amsa.AttentionExplorer(model, astronaut[0], [astronaut[1]]).data["panels"]
    assert list(panel["people"][0]["maps"]) == branches
    assert set(panel["categories"]) == set(CUSTOM_CATEGORIES.values())
    for explorer in [lesson_01.explore_samples(annotations), lesson_05.explore_threshold(report)]:
        assert set(explorer.controls["category"].options) == set(CUSTOM_CATEGORIES.values())
    lesson_05.explore_errors(report)


def test_errors_are_plain_text_and_hide_the_stale_image(astronaut):
    def render(name):
        check_choice("name", name, ["valid"])
        return astronaut[0]

    explorer = InteractiveImage(render, name=create_dropdown("Name", ["valid", "invalid"]))
    explorer.controls["name"].value = "invalid"
    assert "Unknown name" in explorer.message.value and explorer.view.layout.visibility == "hidden"
    assert isinstance(explorer.message, ipywidgets.Label)
    explorer.controls["name"].value = "valid"
    assert explorer.message.value == "" and explorer.view.layout.visibility == "visible"


def test_gradient_shares_match_a_manual_computation():
    scores, labels = torch.tensor([0.1, 0.3, 0.9, 0.5]), torch.tensor([0, 0, 1, 1])
    shares = lesson_04.compute_gradient_shares(scores.logit(), labels, 0.5, 0)  # the gradient is |p - y| / 2
    assert list(shares.values()) == pytest.approx([10, 30, 10, 50])


def test_importing_and_plotting_leave_rc_params_unchanged():
    code = f"""
import io, matplotlib
before = matplotlib.rcParams.copy()
from amsa_lib.visualization.curves import plot_curves
plot_curves({HISTORY}, "data").savefig(io.BytesIO())
assert dict.__eq__(matplotlib.rcParams, before)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_style_persists_when_the_figure_is_rendered_later():
    with matplotlib.rc_context(RC_PARAMS):
        expected = render_figure(plot_curves(HISTORY, "data"))
    assert render_figure(plot_curves(HISTORY, "data")).tobytes() == expected.tobytes()


def test_dollar_signs_in_a_data_name_are_not_parsed_as_math():
    name = r"$\undefined$.csv"  # mathtext would raise a ValueError
    assert name in render_figure(plot_curves(HISTORY, name)).info["alt"]
