"""Check a sparse buffer's page table against a dict."""

import numpy as np
import pytest

from kernelviz.sim.machine.page_table import ABSENT, PageTable


@pytest.mark.parametrize("stride", [1, 4096, 2**40 + 1])
def test_pages_keep_their_places_as_the_table_grows(stride):
    random = np.random.default_rng(0)
    table = PageTable()
    known = {}
    for count in (1, 3, 600, 10, 5000, 20_000):
        pages = random.integers(0, 50_000, (2, count)) * stride
        places = table.find(pages)
        assert places.tolist() == [[known.get(page, ABSENT) for page in row] for row in pages.tolist()]
        missing = np.unique(pages[places == ABSENT])
        table.add(missing)
        known |= {page: len(known) + n for n, page in enumerate(missing.tolist())}
        assert table.pages.tolist() == list(known) and table.find(pages[0, 0]) == known[pages[0, 0]]
