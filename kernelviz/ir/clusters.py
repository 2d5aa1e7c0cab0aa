"""Moved to `calls`."""

from kernelviz.ir.calls import *  # noqa: F403
