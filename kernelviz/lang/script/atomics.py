"""Moved to `threads`."""

from kernelviz.lang.script.threads import *  # noqa: F403
