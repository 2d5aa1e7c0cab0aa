"""The tabs under the explorer's pictures."""
