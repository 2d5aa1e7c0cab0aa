"""Schedules to look at, and ways to read what an explorer shows."""

import kernelviz as kv
from kernelviz.widgets.jupyter.view import View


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
    """Those beside the controls, but for hints."""
    (side,) = (widget for widget in widgets_in(explorer) if "kv-controls" in widget._dom_classes)
    return [m["text"] for view in views(side, "message") if (m := view.content["message"])["tone"] != "hint"]


def panels(explorer):
    return {panel["title"]: panel for view in views(explorer, "panels") for panel in view.content["panels"]}


def listing(explorer):
    (view,) = (view for view in views(explorer, "listing") if "kv-source" in view._dom_classes)
    return view.content["listing"]


def shown_code(explorer):
    return "".join("".join(text for _, text in line) + "\n" for line in listing(explorer)["lines"])


def notes(explorer):
    return listing(explorer)["notes"]


def button(explorer, name):
    return next(widget for widget in widgets_in(explorer) if getattr(widget, "description", "") == name)


def drawn_buttons(explorer):
    """Those that the views draw, by their pick."""
    groups = [group for view in views(explorer, "buttons") for _, group in view.content["buttons"]]
    return {one["pick"]: one for group in groups for one in group}


def click(explorer, pick):
    """As the browser reports a click. The pick must be one that is on the page."""

    def offers(content):
        shown = content.get("panels", [])
        return (
            any(box.pick == pick for panel in shown for box in panel["boxes"])
            or any(panel["cells"] and panel["cells"].pick == pick.rpartition(" ")[0] for panel in shown)
            or any(one["pick"] == pick for _, group in content.get("buttons", []) for one in group)
            or any(one["pick"] == pick for one in content.get("listing", {}).get("buttons", []))
            or (content.get("listing", {}).get("language") == "cuda" and pick.startswith(("line", "finding", "clear")))
        )

    view = next(view for view in widgets_in(explorer) if isinstance(view, View) and offers(view.content))
    view._handle_custom_msg({"pick": pick}, [])
    return view


def settled(explorer):
    explorer.wait()
    return explorer


def cells_of(panel):
    """Each drawn element's name and kind, as the page works them out."""
    cells = panel["cells"] if isinstance(panel, dict) else panel.cells
    return {
        f"{name}{offset + column}]": cells.kinds[kind]
        for (name, offset, _), line in zip(cells.rows, cells.table, strict=True)
        for column, kind in zip(cells.columns, line, strict=True)
        if kind >= 0
    }


def strong_cells(panel):
    """The names of those that are in the selection."""
    return {name for name, kind in cells_of(panel).items() if len(kind.fill) == len("#rrggbb")}


def tips(panel):
    elements = {f"{name}: {kind.tip}" for name, kind in cells_of(panel).items()} if panel["cells"] else set()
    return elements | {box.tip for box in panel["boxes"]}


def marked(panel, mark):
    return [box.link for box in panel["boxes"] if box.mark == mark and box.link is not None]


def words(figure):
    return " ".join(text.get_text() for ax in figure.axes for text in ax.texts)
