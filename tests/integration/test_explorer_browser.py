"""Every action of the attention explorer, in JupyterLab, in a reopened notebook and on its own page."""

import base64
import re
from hashlib import sha256

import nbformat
import numpy as np
import pytest
from jupyter_lab import ROOT, lab, open_notebook, page, run_all_cells, run_command  # noqa: F401
from PIL import Image
from playwright.sync_api import expect

import amsa_lib as amsa
from amsa_lib.datasets.gallery import PHOTO_PATHS

CELLS = [
    """
import amsa_lib as amsa
from amsa_lib.datasets import gallery
from amsa_lib.course.lesson_02 import explore_iou
from amsa_lib.utils.logging import show_progress
import time

gallery.GALLERY_URL = {server_url!r}
gallery.GALLERY_INDEX["sha256"] = {photo_hash!r}
rows = amsa.read_emotic({data!r})
explorer = amsa.AttentionExplorer(["clip", "starter"], {image!r}, annotations=rows)
explorer.save_html({page!r})
explorer
""",
    "for _ in show_progress(range(3), 'Waiting', 'step'):\n    time.sleep(0.5)\nexplore_iou()",
]
RENDER_WITH_SILENT_KERNEL = """async state => {
    const widget = (await import("/explorer.js")).default;
    widget.render({ model: { get: name => state[name], on() {}, send() {} }, el: document.body });
}"""
IS_DIRTY = "jupyterapp.shell.currentWidget.context.model.dirty"
SCREENSHOTS = ROOT / "build" / "screenshots"


def read_canvas(canvas):
    return canvas.evaluate("canvas => canvas.toDataURL()")


def check_person_selection(root):
    bars = root.locator(".bars").first
    expect(root.locator(".count")).to_contain_text("Found 2 people")
    first_bars = bars.text_content()
    root.get_by_label("Person 2").click()
    expect(bars).not_to_have_text(first_bars)
    root.get_by_label("Person 1").press("Enter")
    expect(bars).to_have_text(first_bars)
    root.locator(".box.face").last.click()
    expect(bars).not_to_have_text(first_bars)
    root.locator(".box.face").first.click()
    expect(bars).to_have_text(first_bars)


def read_evidence(panel):
    return float(panel.locator(".summary :is(.positive, .negative)").text_content().replace("−", "-"))


def check_offline_actions(root, keyboard):
    """Drive the controls that need no kernel. `root` shows clip and starter."""
    clip, starter = (root.locator(f".panel:has(h3:text-is('{name}'))") for name in ("clip", "starter"))
    expect(clip.locator(".summary")).to_contain_text(re.compile("is the first label.*largest part lies"))
    canvases = clip.locator("canvas[data-branch]").all()
    before = list(map(read_canvas, canvases))
    clip.get_by_role("button", name="Show all 26").click()
    clip.get_by_role("button", name="Fear").click()
    expect(starter.locator(".category")).to_have_text("Fear")
    assert all(read_canvas(canvas) != pixels for canvas, pixels in zip(canvases, before, strict=True))
    reason = "its score is not above its threshold" if read_evidence(clip) > 0 else "it scores no higher"
    expect(clip.locator(".summary")).to_contain_text(f"Fear is no label: {reason}")
    clip.get_by_role("button", name="Happiness").click()
    expect(clip.locator(".region")).to_have_text("on the face")
    clip.get_by_role("button", name="Show fewer").click()
    shares = [float(text.replace("−", "-")) for text in clip.locator(".share b").all_text_contents()]
    assert sum(shares) == pytest.approx(evidence := read_evidence(clip), abs=0.21)

    canvases[0].hover()
    expect(clip.locator(".readout")).to_contain_text(re.compile(r"in the face: Happiness [+−]\d"))
    canvases[2].focus()
    keyboard.press("ArrowUp")
    expect(clip.locator(".readout")).to_contain_text("in the scene")
    clip.get_by_label("Enlarge the Body map").click()
    assert clip.locator("dialog canvas").bounding_box()["width"] > 1.3 * canvases[1].bounding_box()["width"]
    clip.get_by_role("button", name="Close").click()

    clip.get_by_role("switch", name="Face").click()
    expect(starter.locator(".share").first).to_have_text("off")
    assert read_evidence(clip) == pytest.approx(evidence - shares[0], abs=0.16)
    canvases[0].click()
    assert read_evidence(clip) == evidence

    root.get_by_text("CBAM: the attention").click()
    before = read_canvas(root.get_by_role("img", name="spatial attention"))
    root.get_by_label("CBAM block").press("Home")
    expect(root.locator(".block-name")).to_have_text("layer1.0")
    assert read_canvas(root.get_by_role("img", name="spatial attention")) != before


def check_kernel_actions(root, page):
    clip, starter, status = (
        root.locator(".panel").first,
        root.locator(".panel").nth(1),
        root.locator(".status"),
    )
    evidence, attention = read_evidence(clip), read_canvas(root.get_by_role("img", name="spatial attention"))
    root.get_by_text("More: your own photo").click()
    root.get_by_role("button", name="Paint").click()
    root.locator(".frame canvas").scroll_into_view_if_needed()
    box = root.locator(".frame canvas").bounding_box()
    page.mouse.move(box["x"] + 0.2 * box["width"], box["y"] + 0.28 * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + 0.28 * box["height"], steps=4)  # over the smile
    page.mouse.up()
    expect(clip).to_contain_text(f"+{evidence:.1f} before painting")
    assert read_evidence(clip) < evidence - 0.2
    assert read_canvas(root.get_by_role("img", name="spatial attention")) != attention
    assert root.locator(".frame canvas").bounding_box() == box
    page.screenshot(path=SCREENSHOTS / "explorer-painted.png")

    root.get_by_label("An emotion or a description").fill("<b>an astronaut</b>")
    page.keyboard.press("Enter")
    expect(clip.locator(".summary")).to_contain_text("<b>an astronaut</b>. Its evidence is +")
    root.get_by_role("button", name="Back to the labels").click()
    expect(clip).to_contain_text("before painting")  # the painting stays
    root.get_by_role("button", name="Clear").click()
    assert read_evidence(clip) == evidence

    canvas = starter.locator("canvas[data-branch=body]")
    is_gray = """canvas => {
        const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
        return data.every((value, i) => i % 4 || Math.abs(value - data[i + 2]) < 4);
    }"""
    expect(root.get_by_label("Layer")).to_be_disabled()  # evidence maps exist only at the last layer
    root.get_by_label("Method").select_option("EigenCAM")
    assert canvas.evaluate(is_gray)  # no earlier map shows under the new name
    expect(clip).to_contain_text("Purple marks the pixels that EigenCAM")
    expect(status).to_be_empty()
    before = read_canvas(canvas)
    root.get_by_label("Layer").select_option("1 earlier")
    expect(status).to_be_empty()
    assert not canvas.evaluate(is_gray) and read_canvas(canvas) != before
    root.get_by_label("Method").select_option("Evidence maps")


def check_image_sources(root, page, directory, server_url):
    name, status, file_input = (
        root.locator(".name"),
        root.locator(".status"),
        root.locator("input[type=file]"),
    )
    Image.new("RGB", (90, 60), "skyblue").save(directory / "sky.png")
    (directory / "notes.jpg").write_text("not an image")
    file_input.set_input_files(directory / "notes.jpg")
    expect(status).to_contain_text("not an image in a known format")

    Image.new("RGB", (400, 300), "green").save(directory / "<i>phone.heic")
    with (directory / "<i>phone.heic").open("ab") as file:  # a padding box, as large as a phone's photo
        file.write((25_000_008).to_bytes(4) + b"free" + np.random.default_rng(0).bytes(25_000_000))
    file_input.set_input_files(directory / "<i>phone.heic")
    expect(name).to_have_text("<i>phone.heic")
    expect(root.locator(".count")).to_have_text("Found nobody.")
    expect(root.get_by_label("An emotion or a description")).to_have_value("")

    content = base64.b64encode((directory / "sky.png").read_bytes()).decode()
    transfer = page.evaluate_handle(
        """content => {
            const transfer = new DataTransfer();
            const bytes = Uint8Array.from(atob(content), c => c.charCodeAt(0));
            transfer.items.add(new File([bytes], "dropped.png"));
            return transfer;
        }""",
        content,
    )
    root.dispatch_event("drop", {"dataTransfer": transfer})
    expect(name).to_have_text("dropped.png")

    root.get_by_role("button", name="Webcam").click()
    expect(root.locator("video")).not_to_have_js_property("videoWidth", 0)
    root.get_by_role("button", name="Take the photo").click()
    expect(name).to_have_text("webcam")

    root.get_by_label("Path or URL").fill(f"{server_url}/sky.png")
    page.keyboard.press("Enter")
    expect(name).to_have_text("sky.png")

    root.get_by_label("Path or URL").fill(" ")
    page.keyboard.press("Enter")
    assert status.text_content() == ""

    root.get_by_role("button", name="Open from the gallery").click()
    expect(name).to_contain_text("Photos from OASIS")
    root.get_by_role("button", name="One from your data").click()
    expect(name).to_contain_text("of the practice set")


@pytest.fixture
def two_people(tmp_path):
    from amsa_lib.course.lesson import load_sample_images

    samples, image = load_sample_images(), Image.new("RGB", (900, 512), "white")
    image.paste(samples["astronaut"][0])
    image.paste(samples["Grace Hopper"][0].resize((340, 400)), (550, 112))
    image.save(tmp_path / "two.png")
    return tmp_path / "two.png"


def test_explorer_live_then_reopened_then_as_a_page(
    lab, page, two_people, tiny_directory, server_url, tmp_path
):
    paths = {"image": str(two_people), "data": str(tiny_directory), "page": str(tmp_path / "page.html")}
    photo_path = tmp_path / PHOTO_PATHS[0]
    photo_path.parent.mkdir(parents=True)
    Image.new("RGB", (90, 60), "white").save(photo_path)
    values = paths | {"server_url": server_url, "photo_hash": sha256(photo_path.read_bytes()).hexdigest()}
    cells = [nbformat.v4.new_code_cell(cell.format(**values)) for cell in CELLS]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), lab.directory / "explorer.ipynb")
    errors, sizes = [], []
    page.on("pageerror", lambda error: errors.append(error.message))
    page.on("websocket", lambda socket: socket.on("framesent", lambda frame: sizes.append(len(frame))))
    open_notebook(page, lab, "explorer.ipynb")
    run_all_cells(page)

    live = page.locator(".amsa-explorer")
    check_person_selection(live)
    check_offline_actions(live, page.keyboard)
    check_kernel_actions(live, page)
    run_command(page, "apputils:change-theme", theme="JupyterLab Dark")
    expect(page.locator("#jupyterlab-splash")).to_have_count(0)
    live.scroll_into_view_if_needed()
    page.screenshot(path=SCREENSHOTS / "explorer-dark.png")
    check_image_sources(live, page, tmp_path, server_url)
    assert 70_000 < max(sizes) < 100_000 and not errors

    live.get_by_role("button", name="Webcam").focus()
    assert page.evaluate(IS_DIRTY)
    page.keyboard.press("ControlOrMeta+s")
    page.wait_for_function(f"!{IS_DIRTY}")
    page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")
    page.wait_for_timeout(1000)
    live.get_by_text("More: your own photo").hover()
    expect(live.get_by_text("run this cell")).to_be_visible()
    expect(live.get_by_role("button", name="Webcam")).to_be_disabled()
    assert "widget-view" not in (lab.directory / "explorer.ipynb").read_text("utf-8")
    open_notebook(page, lab, "explorer.ipynb")
    check_offline_actions(
        page.frame_locator(".jp-OutputArea iframe").locator(".amsa-explorer"), page.keyboard
    )
    expect(page.get_by_alt_text("Two boxes")).to_be_visible()
    expect(page.get_by_text("Error displaying widget")).to_have_count(0)
    page.screenshot(path=SCREENSHOTS / "explorer-reopened.png")
    run_command(page, "apputils:change-theme", theme="JupyterLab Light")
    page.evaluate("jupyterapp.serviceManager.sessions.shutdownAll()")

    window = page.context.browser.new_page(viewport={"width": 1440, "height": 900})
    window.goto(f"{server_url}/page.html")
    expect(window.locator(".bar").first).to_be_visible()
    assert window.evaluate("document.documentElement.scrollHeight") <= 900

    phone = page.context.browser.new_page(viewport={"width": 390, "height": 800}, has_touch=True)
    phone.goto(f"{server_url}/page.html")
    check_person_selection(phone.locator(".amsa-explorer"))
    check_offline_actions(phone.locator(".amsa-explorer"), phone.keyboard)
    phone.locator("canvas[data-branch=body]").first.tap()
    expect(phone.locator(".readout").first).to_contain_text("in the body")
    phone.locator(".bars").first.locator(".bar").last.tap()
    expect(phone.locator("canvas[data-branch=body]").first).to_be_in_viewport(ratio=0.9)
    assert phone.evaluate("document.documentElement.scrollWidth") <= 390
    assert (tmp_path / "page.html").stat().st_size < 1e6


def test_silent_kernel_times_out(page, starter, astronaut, server_url, tmp_path):
    """Colab's `model.send` raises nothing when the kernel is gone."""
    explorer = amsa.AttentionExplorer(starter, *astronaut)
    (tmp_path / "explorer.js").write_text(explorer._esm, "utf-8")
    page.clock.install()
    page.goto(server_url)
    page.evaluate(RENDER_WITH_SILENT_KERNEL, {"data": explorer.data, "options": explorer.options})
    page.get_by_text("More: your own photo").click()
    page.get_by_label("Method").select_option("EigenCAM")
    expect(page.locator(".status")).not_to_be_empty()
    page.clock.fast_forward(11_000)
    expect(page.locator(".status")).to_contain_text("run this cell again")
