"""Schedules to look at, and ways to read what an explorer shows."""

import kernelviz as kv
from kernelviz.widgets.view import View


def transpose(rows=50, columns=70):
    X = kv.placeholder((columns, rows), "float32", name="X")
    T = kv.compute((rows, columns), lambda i, j: X[j, i], name="T")
    schedule = kv.Schedule(T).split("i", 8).split("j", 32).bind("i_0", "blockIdx.y").bind("j_0", "blockIdx.x")
    return schedule.bind("i_1", "threadIdx.y").bind("j_1", "threadIdx.x")


def row_sum(threads=32, rows=4, shape=(10, 256)):
    A, k = kv.placeholder(shape, "float32", name="A"), kv.reduce_axis(shape[1], name="k")
    S = kv.compute(shape[:1], lambda i: kv.sum(A[i, k], axis=k), name="S")
    schedule = kv.Schedule(S).split("i", rows).split("k", threads)
    return schedule.bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.y").bind("k_1", "threadIdx.x")


def widgets_in(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from widgets_in(child)


def views(explorer, kind):
    return [widget for widget in widgets_in(explorer) if isinstance(widget, View) and widget.content.get(kind)]


def messages(explorer):
    return [view.content["message"]["text"] for view in views(explorer, "message")]


def panels(explorer):
    return {panel["title"]: panel for view in views(explorer, "panels") for panel in view.content["panels"]}


def shown_code(explorer):
    (view,) = views(explorer, "code")
    return "".join("".join(text for _, text in line) + "\n" for line in view.content["code"]["lines"])


def notes(explorer):
    (view,) = views(explorer, "code")
    return view.content["code"]["notes"]


def button(explorer, name):
    return next(widget for widget in widgets_in(explorer) if getattr(widget, "description", "") == name)


def click(explorer, pick):
    """As the browser reports a click on a box."""
    (view,) = (
        view
        for view in views(explorer, "panels")
        if any(box.pick == pick for panel in view.content["panels"] for box in panel["boxes"])
    )
    view._handle_custom_msg({"pick": pick}, [])
