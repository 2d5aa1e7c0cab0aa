"""Record the README's animation: `python docs/record_drag.py`, with the `dev` extra and `chromium` on the PATH.

It runs the README's example in JupyterLab and drags a slider. Each frame is taken once the explorer has caught up,
so the recording is the same on a slow machine as on a fast one. It shows what changes, and not how quickly.
"""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image, ImageDraw

ROOT = Path(__file__).resolve().parents[1]
sys.path[:0] = [str(ROOT / "tests" / "browser"), str(ROOT / "tests" / "support")]

import lab  # noqa: E402
import pointing  # noqa: E402
from pages import blocks_of  # noqa: E402
from playwright.sync_api import expect  # noqa: E402

TARGET = ROOT / "docs" / "images" / "drag.gif"
LOOP = "j_1"
FACTORS = [32, 24, 20, 16, 12, 11, 10, 8, 7, 6, 5, 4]  # neighbouring stops of its slider
WINDOW_WIDTH = 1180
MARGIN = 8
STEP_MS = 200
PAUSE_MS = 1400
POINTER = [(0, 0), (0, 21), (5, 16), (9, 25), (13, 23), (9, 15), (16, 15)]


def take_frame(explorer, x, y):
    """Return a screenshot of the explorer above its tabs, with a mouse pointer drawn at (x, y)."""
    area = explorer.bounding_box()
    area["height"] = explorer.locator(".kv-tabs").bounding_box()["y"] - area["y"] - 1
    frame = Image.open(io.BytesIO(explorer.page.screenshot(clip=area))).convert("RGB")
    corners = [(x - area["x"] + dx, y - area["y"] + dy) for dx, dy in POINTER]
    ImageDraw.Draw(frame).polygon(corners, fill="black", outline="white")
    return frame


def record(page):
    """Drag the slider through FACTORS, and return a frame for each."""
    explorer = page.locator(".kv-explorer")
    expect(explorer).to_contain_text("X: 32 sectors")
    pointing.wait_for_pictures(explorer)

    row = pointing.loop_row(explorer, LOOP)
    handle = row.locator(".noUi-handle")
    knob = handle.bounding_box()
    x = knob["x"] + knob["width"] / 2
    y = knob["y"] + knob["height"] / 2
    stop_width = row.locator(".noUi-base").bounding_box()["width"] / float(handle.get_attribute("aria-valuemax"))
    page.mouse.move(x, y)
    page.mouse.down()

    frames = []
    for factor in FACTORS:
        page.mouse.move(x, y)
        expect(row.locator("input")).to_have_value(str(factor))
        expect(explorer).to_contain_text(f"the block writes {8 * factor} elements")
        pointing.wait_for_pictures(explorer)
        frames.append(take_frame(explorer, x, y))
        x -= stop_width
    page.mouse.up()
    return frames


def save(frames):
    """Write the frames as a GIF that plays forwards and then backwards, and pauses at each end."""
    width = frames[0].width + 2 * MARGIN
    height = max(frame.height for frame in frames) + MARGIN

    # The frames are reduced to one palette together, so that a pixel that does not change is not stored again.
    strip = Image.new("RGB", (width, height * len(frames)), "white")
    tops = range(0, strip.height, height)
    for top, frame in zip(tops, frames, strict=True):
        strip.paste(frame, (MARGIN, top + MARGIN))
    strip = strip.quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=1)
    frames = [strip.crop((0, top, width, top + height)) for top in tops]

    first, *others = frames + frames[-2:0:-1]
    one_way = [PAUSE_MS] + [STEP_MS] * (len(frames) - 2)
    first.save(TARGET, save_all=True, append_images=others, duration=one_way * 2, loop=0)


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        lab.write_notebook(folder / "drag.ipynb", blocks_of("README.md"))
        with (
            lab.lab_server(folder) as url,
            lab.chromium() as browser,
            lab.notebook_page(browser, url, "drag.ipynb", width=WINDOW_WIDTH, height=1800) as (page, _),
        ):
            save(record(page))
    print(f"Wrote {TARGET}, {TARGET.stat().st_size:,} bytes.")


if __name__ == "__main__":
    main()
