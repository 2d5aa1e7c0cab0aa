"""How `kernelviz grade` runs one notebook: `process` starts and limits a `worker`, which reports `marks`."""
