"""The public classes, which tie the layers above them together."""
