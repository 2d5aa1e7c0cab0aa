"""Pictures as data, and the matplotlib code that draws them.

Each picture is a `Panel` from `scene.py`. `linked.py` makes all the panels of a kernel, `drawing.py` draws panels as
a figure, and `figures.py` has the public `plot_` functions. The charts in `charts/` use matplotlib directly.
"""
