"""Pictures as data, and their matplotlib drawing."""
