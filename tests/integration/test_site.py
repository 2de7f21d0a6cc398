"""Check the output of `make site` in headless Chromium. Screenshots go to build/screenshots.

MathJax is installed from npm into build/mathjax, and served from there. No remote request leaves the browser.
"""

import os
import re
import shutil
import subprocess
import threading
from functools import partial
from html import unescape
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright
from test_explorer_browser import check_offline_actions

ROOT = Path(__file__).parents[2]
SITE, MATHJAX_DIRECTORY = ROOT / "build" / "site", ROOT / "build" / "mathjax"
LESSONS = sorted(f"notebooks/{path.stem}" for path in ROOT.glob("notebooks/*.ipynb"))
PAGES = ["README", "CHANGELOG", *LESSONS, *sorted(f"docs/{path.stem}" for path in ROOT.glob("docs/*.md"))]
CDN_URL = re.compile(r"https://cdn\.jsdelivr\.net/npm/((?:@[\w-]+/)?[\w-]+)(@[\d.]+)?/([\w./-]+)")

# Returns the text of each table cell that is wider than its column, or touches the next cell's text.
FIND_OVERLAPPING_CELLS = """cells => {
    const measureText = cell => {
        const range = document.createRange();
        range.selectNodeContents(cell);
        return range.getBoundingClientRect();
    };
    return cells.filter(cell => {
        const next = cell.nextElementSibling, text = measureText(cell);
        if (!text.width) return false;
        const touchesNext = next && measureText(next).width && measureText(next).left - text.right < 4;
        return touchesNext || text.right > cell.getBoundingClientRect().right + 1;
    }).map(cell => cell.textContent);
}"""
# Returns the text of each element that crosses the article's right edge and cannot be scrolled.
FIND_CLIPPED_ELEMENTS = """elements => elements.filter(element => {
    const article = element.closest("article"), edge = article.getBoundingClientRect().right + 1;
    for (let parent = element; parent != article; parent = parent.parentElement) {
        const isScrollable = ["auto", "scroll"].includes(getComputedStyle(parent).overflowX);
        if (isScrollable && parent.getBoundingClientRect().right <= edge) return false;
    }
    return element.getBoundingClientRect().right > edge;
}).map(element => element.textContent)"""


@pytest.fixture(scope="module")
def site_url():
    assert (SITE / "README.html").exists(), "build/site is missing: run `make site`."
    handler = partial(SimpleHTTPRequestHandler, directory=SITE)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.fixture(scope="module")
def node_modules(site_url):
    """The directory that holds MathJax and its font, in the version that the site references."""
    html = "".join((SITE / f"{name}.html").read_text("utf-8") for name in LESSONS)
    [version] = {version for package, version, _ in CDN_URL.findall(html) if package == "mathjax"}
    directory = MATHJAX_DIRECTORY / version.removeprefix("@")
    if not (directory / "package-lock.json").exists():
        npm = shutil.which("npm")
        assert npm, "Install Node.js: npm is required to download MathJax."
        options = ["--prefix", directory, "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run([npm, "install", *options, f"mathjax{version}"], check=True)
    return directory / "node_modules"


@pytest.fixture(scope="module")
def page(site_url, node_modules):
    """A page of a phone's size, with `site_url` as its base URL."""

    def handle_remote_request(route):
        if (match := CDN_URL.match(route.request.url)) and (
            path := node_modules / match[1] / match[3]
        ).exists():
            route.fulfill(path=path, headers={"Access-Control-Allow-Origin": "*"})
        else:
            route.abort()

    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert chromium, "Install Chromium, or set CHROMIUM to the path of Chrome."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium, args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        )
        page = browser.new_page(base_url=site_url, viewport={"width": 390, "height": 844})
        page.context.route(re.compile(rf"^(?!{re.escape(site_url)})https?:"), handle_remote_request)
        yield page


def save_screenshot(target, name):
    target.screenshot(path=ROOT / "build" / "screenshots" / f"site-{name}.png", animations="disabled")


def assert_equations_render(page):
    equations = page.locator("article .math")
    expect(equations.locator("> mjx-container")).to_have_count(equations.count(), timeout=30_000)
    assert page.locator("mjx-merror").all_text_contents() == []
    assert not re.search(r"\\[a-z]+", "".join(equations.all_inner_texts()))  # an undefined macro
    left_edges = equations.locator("mjx-math").evaluate_all(
        "all => all.map(e => e.getBoundingClientRect().x)"
    )
    assert min(left_edges, default=0) >= 0


def assert_tables_are_legible(page):
    assert page.locator("article :is(th, td)").evaluate_all(FIND_OVERLAPPING_CELLS) == []
    assert page.locator("article table").evaluate_all(FIND_CLIPPED_ELEMENTS) == []


@pytest.mark.parametrize("name", PAGES)
def test_equations_render_and_tables_fit_a_phone(name, page):
    page.goto(f"{name}.html")
    assert_equations_render(page)
    assert_tables_are_legible(page)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")


@pytest.mark.parametrize("name", LESSONS)
def test_output_images_have_the_notebook_alt_text(name, site_url):
    expected = [
        output.metadata[mime_type]["alt"]
        for cell in nbformat.read(ROOT / f"{name}.ipynb", 4).cells
        for output in cell.get("outputs", [])
        for mime_type in output.get("data", {})
        if mime_type.startswith("image/") and "text/html" not in output.data
    ]
    source = (SITE / f"{name}.html").read_text("utf-8")
    alt_texts = [unescape(alt) for alt in re.findall(r'<img alt="([^"]*)" src="\.\./_images/', source)]
    assert alt_texts == expected
    assert not any(re.search(r"\.(png|jpe?g)$", alt) for alt in alt_texts)


def test_menu_opens_on_a_phone(page):
    page.goto("docs/install.html")
    link = page.locator("#pst-primary-sidebar-modal").get_by_role("link", name="Judging a model")
    expect(link).to_be_hidden()
    page.locator(".primary-toggle:visible").click()
    expect(link).to_be_in_viewport()
    save_screenshot(page, "menu")
    link.click()
    expect(page).to_have_url(re.compile("05_evaluation.html$"))


def test_first_page_embeds_the_explorer(page):
    page.goto("README.html")
    iframe = page.get_by_title("The attention explorer")
    expect(iframe.content_frame.locator("canvas, img").first).to_be_visible()
    expect(iframe).to_be_in_viewport()
    iframe.content_frame.get_by_role("button", name="cameraman").click()
    expect(iframe.content_frame.locator(".name")).to_have_text("cameraman")
    expect(page.locator("img[src$='explorer.webp']")).to_have_count(0)
    save_screenshot(page, "explorer")


def test_lesson_explorer_works_without_a_kernel(page):
    page.goto("notebooks/03_cbam_gradcam.html")
    check_offline_actions(page.frame_locator("article iframe").locator(".amsa-explorer"), page.keyboard)
    save_screenshot(page, "lesson-explorer")
