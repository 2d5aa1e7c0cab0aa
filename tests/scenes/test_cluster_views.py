"""Clusters in the grid view, and launch attributes on the Limits tab."""

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.analysis.inspection import study_block
from kernelviz.hardware.attributes import LaunchBounds
from kernelviz.hardware.devices import find_device
from kernelviz.scenes.grid import grid_panel
from kernelviz.scenes.limits import Usage, attributes_panel
from kernelviz.scenes.scene import ALERT


def doubled(n=1000):
    A = kv.placeholder((n,), "float32", name="A")
    B = kv.compute((n,), lambda i: A[i] * 2, name="B")
    return kv.Schedule(B).split("i", 128).bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x")


def number_of(box):
    return int(box.pick.split()[1])


@pytest.mark.parametrize(
    ("grid", "cluster", "chosen"),
    [
        ((24, 1, 1), (4, 1, 1), (5, 0, 0)),
        ((3 * 10**8, 1, 1), (3, 1, 1), (12345, 0, 0)),
        ((8, 6, 1), (2, 3, 1), (3, 4, 0)),
        ((4000, 3000, 1), (4, 2, 1), (2002, 1501, 0)),
        ((4, 4, 4), (2, 2, 2), (1, 2, 3)),
        ((400, 400, 400), (2, 1, 4), (33, 77, 201)),
    ],
)
def test_each_cluster_is_outlined_and_the_chosen_one_shows_its_ranks(grid, cluster, chosen):
    def place(box):
        return np.divmod(np.unravel_index(number_of(box), grid, order="F"), cluster)

    panel = grid_panel(
        kv.Launch("k", grid, (1, 1, 1), cluster=cluster), int(np.ravel_multi_index(chosen, grid, order="F"))
    )
    assert len(panel.boxes) < 200
    own = [box for box in panel.boxes if (place(box)[0] == np.array(chosen) // cluster).all()]
    assert len(own) == np.prod(cluster) == sum(bool(box.label) for box in panel.boxes)
    for box in own:
        rank = np.ravel_multi_index(place(box)[1], cluster, order="F")
        assert box.label == str(rank) and f"rank {rank} in cluster" in box.tip
    assert f"has rank {np.ravel_multi_index(np.array(chosen) % cluster, cluster, order='F')} in" in panel.footer

    edges = np.array([line[:4] for line in panel.lines])
    corners = np.array([box[:2] for box in panel.boxes])
    for box in panel.boxes:
        right = box.x + box.width
        bottom = box.y + box.height
        for corner in ((right, box.y), (box.x, bottom)):
            beside = [panel.boxes[n] for n in np.flatnonzero(np.isclose(corners, corner).all(axis=1))]
            is_inside = any((place(other)[0] == place(box)[0]).all() for other in beside)
            assert np.isclose(edges, (*corner, right, bottom)).all(axis=1).any() != is_inside


def test_a_grid_with_no_clusters_has_no_outlines():
    panel = grid_panel(kv.Launch("k", (24, 1, 1), (1, 1, 1)), 5)
    assert not panel.lines and not panel.footer and [entry.label for entry in panel.legend] == ["the block shown"]


def test_the_study_of_a_block_counts_that_block_alone():
    alone, clustered = (study_block(s.build().call, 0, 7) for s in (doubled(), doubled().cluster(4)))
    assert [(t.requests, t.sectors) for t in clustered.totals.values()] == [(4, 13)] * 2
    for ours, theirs in zip(clustered.touches, alone.touches, strict=True):
        np.testing.assert_array_equal(ours.elements, theirs.elements)


def test_the_limits_of_the_attributes():
    launch = kv.Launch("k", (200, 1, 1), (128, 1, 1), 0, (), (2, 1, 1), True, LaunchBounds(256, 4))
    panel = attributes_panel(launch, Usage(128, 0, registers=40), *[find_device("H100")] * 2)
    assert [text.text for text in panel.texts[1::2]] == ["128 of 256", "40 of 64", "2 of 8", "200 of 1,584"]
    assert "12 on each of its 132 multiprocessors" in panel.footer
    assert attributes_panel(doubled().build().launches[0], Usage(128, 0), None, find_device("T4")) is None


def test_a_cooperative_grid_of_which_no_block_fits_is_drawn_over_its_limit():
    launch = kv.Launch("k", (2, 1, 1), (1024, 1, 1), cooperative=True)
    a100 = find_device("A100")
    panel = attributes_panel(launch, Usage(1024, 0, registers=96), a100, a100)
    assert panel.texts[-1].text == "2 of 0" and panel.boxes[-1].fill == ALERT


def test_the_explorer_keeps_the_attributes_through_an_edit():
    explorer = kv.explore(doubled(1024).cluster(4).launch_bounds(min_blocks=2))
    explorer.controls["i_1"].value = 64
    assert "__launch_bounds__(64, 2) __cluster_dims__(4, 1, 1)" in explorer.kernel.source
    assert ".cluster(4, 1, 1)" in explorer.schedule.to_python()
    explorer.wait()
    explorer.controls["i_1"].value = 512
    assert "no multiple of the 4 blocks" in explorer.error
    explorer.close()
