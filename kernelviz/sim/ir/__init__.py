"""The IR front end, which runs the functions that kernelviz lowers."""
