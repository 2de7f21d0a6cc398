"""Drive JupyterLab in headless Chromium. Screenshots go to build/screenshots.

BROWSER_LESSONS, a glob pattern such as 0[02], selects lessons by number.
"""

import os
import re

import pytest
from jupyter_lab import ROOT, lab, open_notebook, page, run_all_cells, run_command  # noqa: F401
from playwright.sync_api import expect

EXECUTE_IN_KERNEL = """async code => {
    const kernel = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
    return (await kernel.requestExecute({ code }).done).content;
}"""
LESSONS = sorted(path.name for path in ROOT.glob(f"notebooks/{os.environ.get('BROWSER_LESSONS', '')}*.ipynb"))


def run_and_detect_change(page, image, action):
    """Call `action`, and return whether the pixels of the element `image` changed."""
    before, source = image.screenshot(), image.get_attribute("src")
    action()
    expect(image).not_to_have_attribute("src", source, timeout=60_000)
    page.wait_for_timeout(400)
    return image.screenshot() != before


def change_first_control(explorer):
    if (slider := explorer.locator(".noUi-handle").first).count():
        is_at_minimum = slider.get_attribute("aria-valuenow") == slider.get_attribute("aria-valuemin")
        slider.press("ArrowRight" if is_at_minimum else "ArrowLeft")
    elif (dropdown := explorer.locator("select")).count():
        dropdown.last.select_option(
            index=dropdown.last.evaluate("dropdown => (dropdown.selectedIndex + 1) % dropdown.length")
        )
    else:
        explorer.locator("input").fill("a birthday cake")
        explorer.locator("input").press("Enter")


@pytest.mark.parametrize("name", LESSONS)
def test_lesson_runs_and_each_widget_updates(name, lab, page):
    open_notebook(page, lab, name)
    run_all_cells(page)
    claims = (ROOT / f"tests/lessons/claims/lesson_{name[:2]}.py").read_text("utf-8")
    reply = page.evaluate(EXECUTE_IN_KERNEL, claims)
    assert reply["status"] == "ok", "\n".join(reply["traceback"])

    explorers = page.locator(".jp-OutputArea").filter(has=page.locator(".widget-image"))
    text = (ROOT / "notebooks" / name).read_text("utf-8")
    expect(explorers).to_have_count(len(re.findall(r'"(?:lesson_\d+\.)?explore_', text)))
    for explorer in explorers.all():
        assert run_and_detect_change(
            page, explorer.locator("img"), lambda explorer=explorer: change_first_control(explorer)
        )
        expect(explorer.locator("img")).to_have_count(1)

    expect(page.locator(".amsa-explorer .count")).to_have_count(text.count("<iframe"))

    expect(
        page.locator("[data-mime-type*='jupyter.stderr'], [data-mime-type*='jupyter.error']")
    ).to_have_count(0)
    expect(page.locator("mjx-merror, .progress-bar-danger:visible")).to_have_count(0)
    for theme in ("Dark", "Light"):
        run_command(page, "apputils:change-theme", theme=f"JupyterLab {theme}")
        expect(page.locator("body")).to_have_attribute("data-jp-theme-name", f"JupyterLab {theme}")
        expect(page.locator("#jupyterlab-splash")).to_have_count(0)
        page.locator(".amsa-explorer, .jp-OutputArea img").first.scroll_into_view_if_needed()
        page.screenshot(path=ROOT / "build" / "screenshots" / f"{name[:2]}-{theme.lower()}.png")
    page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
