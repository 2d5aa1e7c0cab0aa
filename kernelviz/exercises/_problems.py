"""The exercises in order: their sizes, goals and hints. Each one's text, starter and solution are in sheets/.

A hidden row length is a multiple of 8, so that rows start on a sector and a coalesced answer wastes none.
"""

from __future__ import annotations

import numpy as np

from kernelviz.exercises import _algorithms as algorithms
from kernelviz.exercises import _goals as goals
from kernelviz.exercises._problem import Problem

_IMAGES = ({"m": 72, "n": 104}, {"m": 136, "n": 40})
_PRODUCTS = ({"m": 64, "n": 128, "k": 48}, {"m": 128, "n": 64, "k": 32})
_ALONG_ROWS = "A warp is neighbours along threadIdx.x. Give that axis the loop that moves along a row of the arrays."
_SIZE_OF_BLOCKS = "A block's size is the product of the extents on threadIdx.x, .y and .z. A warp has 32 threads."

PROBLEMS = (
    Problem(
        "first-binding",
        algorithms.doubled,
        lambda X: 2 * X,
        {"n": 64},
        ({"n": 7}, {"n": 1000}),
        (
            goals.spread("A loop that is not bound runs in one thread. bind() takes a loop's name and an axis."),
            goals.one_block("blockIdx counts blocks, and threadIdx counts the threads inside one."),
        ),
    ),
    Problem(
        "many-blocks",
        algorithms.doubled,
        lambda X: 2 * X,
        {"n": 1024},
        ({"n": 5000}, {"n": 70_001}),
        (
            goals.spread("split('i', ...) makes the loops i_0 and i_1. Bind them both."),
            goals.large_blocks(
                "The inner loop, i_1, keeps its extent at any n, so it suits the threads.", of_whole_warps=False
            ),
        ),
        hints={"launch": "A block has at most 1,024 threads. Split the loop, and let the part that grows be blocks."},
    ),
    Problem(
        "whole-warps",
        algorithms.brightened,
        lambda X: X + 1,
        {"m": 100, "n": 100},
        _IMAGES,
        (goals.spread("Split both loops, and bind all four parts."), goals.large_blocks(_SIZE_OF_BLOCKS)),
    ),
    Problem(
        "guard",
        algorithms.doubled,
        lambda X: 2 * X,
        {"n": 1024},
        ({"n": 1000}, {"n": 129}),
        (goals.spread("Round the number of blocks up: (n + 127) // 128."),),
        is_script=True,
        hints={"out-of-bounds": "The last block has threads past the end. Let only those with i < n load and store."},
    ),
    Problem(
        "tall-grid",
        algorithms.brightened,
        lambda X: X + 1,
        {"m": 1000, "n": 256},
        _IMAGES,
        (goals.spread("Keep every loop bound."), goals.large_blocks(_SIZE_OF_BLOCKS), goals.traffic(_ALONG_ROWS)),
        only_launched=({"m": 100_000_000, "n": 256},),
        hints={
            "launch": "blockIdx.y stops at 65,535, and blockIdx.x at over two billion. Which of the two loops grows?"
        },
    ),
    Problem(
        "coalescing",
        algorithms.brightened,
        lambda X: X + 1,
        {"m": 128, "n": 128},
        _IMAGES,
        (goals.spread("Keep every loop bound."), goals.large_blocks(_SIZE_OF_BLOCKS), goals.traffic(_ALONG_ROWS)),
    ),
    Problem(
        "wide-loads",
        algorithms.doubled,
        lambda X: 2 * X,
        {"n": 4096},
        ({"n": 10_000}, {"n": 65_536}),
        (
            goals.spread("Bind the outer two loops.", outputs=4),
            goals.traffic("A thread's four neighbours fill half a sector. Move them in one access, with vectorize()."),
            goals.wide_requests("Split off an innermost loop of 4, and vectorize() it.", 480),
        ),
    ),
    Problem(
        "transpose",
        algorithms.transposed,
        lambda X: X.T,
        {"m": 128, "n": 128},
        ({"m": 72, "n": 104}, {"m": 160, "n": 96}),
        (
            goals.spread("Keep the blocks and the threads bound.", outputs=16),
            goals.traffic("One side goes down a column. Have the block fetch its tile of X into shared memory."),
            goals.no_conflicts("The column is now in shared memory, all in one bank. Try cache_read's pad=."),
        ),
    ),
    Problem(
        "moving-sum",
        algorithms.moving_sum,
        lambda X: np.convolve(X, np.ones(algorithms.WINDOW), "valid"),
        {"n": 1024},
        ({"n": 5000}, {"n": 20_000}),
        (
            goals.spread("Keep the blocks and the threads bound."),
            goals.traffic("Each element is loaded nine times. Copy a block's part to shared memory, once, at i_0."),
            goals.few_barriers("A copy at the block's loop is fetched once. Inside k, it is fetched on each turn.", 1),
        ),
    ),
    Problem(
        "neighbours",
        algorithms.swapped_pairs,
        lambda X: X - X.reshape(-1, 2)[:, ::-1].ravel(),
        {"n": 128},
        ({"n": 384}, {"n": 4096}),
        (
            goals.spread("Keep a thread for each element."),
            goals.traffic("The partner's lane has loaded that value already. kv.shfl_xor(value, 1) fetches it."),
            goals.no_shared_memory("The two lanes are in one warp, so a shuffle is enough."),
        ),
        is_script=True,
        hints={"values": "Lane 0 needs lane 1, and lane 1 needs lane 0. Which shuffle works in both directions?"},
    ),
    Problem(
        "groups-of-eight",
        algorithms.group_sums,
        lambda X: X.reshape(-1, algorithms.GROUP).sum(axis=1).repeat(algorithms.GROUP),
        {"n": 128},
        ({"n": 384}, {"n": 4096}),
        (
            goals.spread("Keep a thread for each element."),
            goals.traffic("Load each element once, and pass sums between lanes."),
            goals.no_shared_memory("A group is inside one warp, so shuffles are enough."),
        ),
        is_script=True,
        hints={"values": "Every lane needs its group's sum. shfl_down gathers it in one lane; shfl_xor in all eight."},
    ),
    Problem(
        "row-sums",
        algorithms.row_sums,
        lambda X: X.sum(axis=1),
        {"m": 64, "n": 256},
        ({"m": 50, "n": 520}, {"m": 130, "n": 296}),
        (
            goals.spread("Keep the rows bound."),
            goals.traffic("Lanes should take neighbouring elements of a row: split k by 32, and bind the inner part."),
            goals.few_barriers("With no more than a warp to a row, shuffles finish the sum.", 0),
        ),
    ),
    Problem(
        "whole-gpu-sum",
        algorithms.total,
        lambda X: X.sum(),
        {"n": 2**16},
        ({"n": 200_000}, {"n": 300_001}),
        (
            goals.many_blocks(
                "Blocks cannot share a sum. rfactor() gives each a partial one, for a second launch.", 32
            ),
            goals.large_blocks("Bind a loop of the stage Y_rf to threadIdx.x. Its loops are named like 'Y_rf.k_2'."),
            goals.traffic("Put the innermost part of k on threadIdx.x, so that lanes load neighbours."),
        ),
    ),
    Problem(
        "fewer-barriers",
        algorithms.row_sums,
        lambda X: X.sum(axis=1),
        {"m": 4},
        ({"m": 3}, {"m": 50}),
        (
            goals.large_blocks("Keep 256 threads on each row.", 256),
            goals.traffic("Load each element once."),
            goals.few_barriers("Sum inside each warp by shuffles. Only the 8 warps' sums need shared memory.", 1),
        ),
        is_script=True,
        hints={"race": "A thread reads what another warp wrote. Keep one barrier between those two lines."},
    ),
    Problem(
        "tiled-product",
        algorithms.product,
        lambda A, B: A @ B,
        {"m": 64, "n": 64, "k": 64},
        _PRODUCTS,
        (
            goals.spread("Keep the blocks and the threads bound."),
            goals.traffic("Split k, and at its outer part copy the tiles of both A and B to shared memory.", 4),
            goals.few_barriers(
                "Each turn of the outer k loop costs two barriers. Make the tiles 16 deep.",
                2,
                "in a block for every 16 of k",
                lambda attempt: goals.blocks_of(attempt) * attempt.sizes["k"] / 16,
            ),
        ),
    ),
    Problem(
        "register-tile",
        algorithms.product,
        lambda A, B: A @ B,
        {"m": 64, "n": 64, "k": 64},
        _PRODUCTS,
        (
            goals.spread("Keep the blocks and the threads bound.", outputs=64),
            goals.traffic("Keep the shared copies of A and B, and the results in registers with cache_write().", 4),
            goals.few_wavefronts(
                "Give a thread 4 × 4 results, with their loops inside k_1. Then copy A and B to 'local' at k_1.", 1
            ),
        ),
    ),
    Problem(
        "tensor-cores",
        algorithms.half_product,
        lambda A, B: A.astype(np.float32) @ B.astype(np.float32),
        {"m": 64, "n": 64, "k": 64},
        ({"m": 96, "n": 32, "k": 128}, {"m": 40, "n": 72, "k": 200}),
        (
            goals.on_tensor_cores("tensorize() takes the outermost of the three innermost loops."),
            goals.traffic("Copy both tiles to shared memory at k_0, 8 elements at a time.", 4),
            goals.no_conflicts("ldmatrix reads 8 rows of 16 bytes together. Pad each row by 16 bytes."),
        ),
    ),
    Problem(
        "find-the-race",
        algorithms.mirrored_rows,
        lambda X: X + X[:, ::-1],
        {"m": 4},
        ({"m": 9}, {"m": 30}),
        (
            goals.spread("Keep the 4 blocks of 128 threads.", outputs=8),
            goals.traffic("Keep the shared row, so that each element is loaded once."),
            goals.few_barriers(
                "Two barriers in each turn of the loop are enough.",
                2,
                "for each row",
                lambda attempt: attempt.sizes["m"],
            ),
        ),
        is_script=True,
        hints={"race": "With more rows than blocks, the loop turns again. Who may still be reading the last row?"},
    ),
    Problem(
        "lost-updates",
        algorithms.digit_counts,
        lambda X: np.bincount(X, minlength=algorithms.BINS),
        {"n": 1000},
        ({"n": 5000}, {"n": 20_001}),
        (
            goals.many_blocks("Keep the 8 blocks.", 8),
            goals.large_blocks("Keep the 128 threads."),
            goals.traffic("Count in shared memory first, and add each of the block's bins to Y just once."),
        ),
        is_script=True,
        adds_to_output=True,
        hints={
            "race": "+= is a load and then a store, and another thread can come between. kv.atomic_add is one step. "
            "If you clear or read shared bins, put a barrier between that and the counting."
        },
    ),
)
