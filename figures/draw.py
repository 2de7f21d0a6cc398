"""Regenerate every file in this directory, and the lessons' diagrams. The animation needs Chromium."""

import io
import os
import shutil
from pathlib import Path

from diagrams import plot_cascade, plot_cbam_block, plot_model
from PIL import Image
from playwright.sync_api import sync_playwright

import amsa_lib as amsa
from amsa_lib.constants import DATA_DIRECTORY
from amsa_lib.course.lesson import load_sample_images
from amsa_lib.course.lesson_00 import draw_context_steps
from amsa_lib.explorer.data import summarize_image
from amsa_lib.explorer.page import build_page

OUTPUT_DIRECTORY = Path(__file__).resolve().parent
DIAGRAMS = {"model": plot_model, "cbam_block": plot_cbam_block, "cascade": plot_cascade}
CLICKS = [
    ("button", "Happiness"),
    ("button", "Esteem"),
    ("switch", "Body"),
    ("switch", "Body"),
    ("switch", "Face"),
]


def record_animation(page_path: Path) -> None:
    """Take a screenshot of the explorer after each of CLICKS."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=os.environ.get("CHROMIUM") or shutil.which("chromium")
        )
        page, frames = browser.new_page(viewport={"width": 1100, "height": 880}), []
        page.goto(page_path.as_uri())
        for role, name in CLICKS:
            page.get_by_role(role, name=name).click()
            frames.append(Image.open(io.BytesIO(page.screenshot())))
    frames[0].save(
        page_path.with_suffix(".webp"), save_all=True, append_images=frames[1:], quality=85, duration=2000
    )


if __name__ == "__main__":
    for name, plot_diagram in DIAGRAMS.items():
        plot_diagram().savefig(DATA_DIRECTORY / "diagrams" / f"{name}.png", dpi=150)
    draw_context_steps(amsa.load("clip"), *load_sample_images()["astronaut"]).save(
        OUTPUT_DIRECTORY / "context.png"
    )
    models = {"clip": amsa.load("clip")}
    examples = [
        summarize_image(models, image, name, box)[0] for name, (image, box) in load_sample_images().items()
    ]
    (OUTPUT_DIRECTORY / "explorer.html").write_text(build_page(*examples), encoding="utf-8")
    record_animation(OUTPUT_DIRECTORY / "explorer.html")
