"""Moved to `value`."""

from kernelviz.lang.value import size as size
