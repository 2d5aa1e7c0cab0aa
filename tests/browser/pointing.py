"""Ways to work an explorer in the browser, as a person does."""

import re

from playwright.sync_api import expect

TRANSPOSE = """import kernelviz as kv
X = kv.placeholder((1000, 1000), name="X")
T = kv.compute((1000, 1000), lambda i, j: X[j, i], name="T")
tiled = kv.Schedule(T).split("i", 8).split("j", 32).reorder("i_0", "j_0", "i_1", "j_1")
tiled = tiled.bind("i_0", "blockIdx.y").bind("j_0", "blockIdx.x").bind("i_1", "threadIdx.y").bind("j_1", "threadIdx.x")
kv.explore(tiled)"""

PLACE_OF = """([explorer, pick]) => {
  for (const picture of explorer.querySelectorAll(".kv-picture > svg")) {
    const target = picture.targets().find((one) => one.pick === pick);
    if (!target || !picture.checkVisibility()) continue;
    picture.scrollIntoView({ block: "nearest" });
    const middle = new DOMPoint(target.x + target.w / 2, target.y + target.h / 2);
    const { x, y } = middle.matrixTransform(picture.getScreenCTM());
    return [x, y];
  }
}"""


def press(explorer, name):
    explorer.get_by_role("button", name=re.compile(rf"^\W*(for )?{re.escape(name)}( reduce)?$")).first.click()


def pick(explorer, what):
    explorer.locator(f'[data-pick="{what}"]').first.click()


def point_at(explorer, what):
    """Move the mouse to the shape with this pick. A shape is no DOM node, so its picture is asked for its place."""
    place = explorer.page.wait_for_function(PLACE_OF, arg=[explorer.element_handle(), what]).json_value()
    explorer.page.mouse.move(*place)
    return place


def choose(explorer, what):
    explorer.page.mouse.click(*point_at(explorer, what))


def loop_row(explorer, name):
    return explorer.locator(".kv-loop").filter(has=explorer.page.get_by_text(name, exact=True))


def knob(explorer, name):
    return explorer.locator(".kv-knob").filter(has=explorer.page.get_by_text(name, exact=True))


def type_into(box, value):
    box.fill(str(value))
    box.press("Enter")


def type_factor(explorer, name, factor):
    type_into(loop_row(explorer, name).locator("input"), factor)


def code(explorer):
    return explorer.locator(".kv-source .kv-listing")


def panel(explorer, title):
    return explorer.locator(".kv-panel").filter(
        has=explorer.page.locator(".kv-title", has_text=re.compile(f"^{title}"))
    )


def reset_if_edited(explorer):
    explorer.scroll_into_view_if_needed()
    reset = explorer.get_by_role("button", name="Reset")
    if reset.count() and reset.is_enabled():
        reset.click()
        expect(reset).to_be_disabled()


def wait_for_pictures(explorer):
    expect(explorer.locator(".kv-stage:not([data-state='current'])")).to_have_count(0)


def drag_to_the_left_end(explorer, name, while_held):
    row, mouse = loop_row(explorer, name), explorer.page.mouse
    row.locator(".noUi-handle").hover()
    track = row.locator(".noUi-base").bounding_box()
    mouse.down()
    mouse.move(track["x"] - 10, track["y"], steps=5)
    while_held()
    mouse.up()
