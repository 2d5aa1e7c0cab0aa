"""Clusters and the grid-wide barrier."""
