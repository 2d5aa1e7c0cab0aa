"""Compare the results of a run with a reference.

1. `checking` chooses where the kernel runs, and which of its blocks.
2. `evidence` runs it, and pairs each array that it wrote with an expectation.
3. `comparison` is the loop that compares them, and reports the result.

An `expectation` gives each element's expected value and the difference that it is allowed. The value comes from a
schedule's algorithm (`reference`) or from the user's function (`user_reference`). The allowed difference is measured
(`tolerance`, `widened_runs`) or derived from the formula (`error_bounds`).
"""
