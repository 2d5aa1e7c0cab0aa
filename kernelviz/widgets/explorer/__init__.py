"""The explorer: controls, code and pictures that stay in step."""
