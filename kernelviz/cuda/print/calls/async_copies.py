"""Asynchronous copies, as macros over inline PTX. A function would take every copy's findings to its own line."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernelviz.cuda.print.calls.registry import prints
from kernelviz.ir.async_copies import CommitCopies, StartCopy, WaitForCopies
from kernelviz.ir.expr import TRUE, Call, Load

if TYPE_CHECKING:
    from kernelviz.cuda.print.expressions import ExpressionPrinter

_COPY = r"""// Starts a copy from global to shared memory. `cache` is ca, or for 16 bytes cg, which goes past L1.
#define CP_ASYNC(cache, bytes, to, from) \
  asm volatile("cp.async." #cache ".shared.global [%0], [%1], " #bytes ";" \
               :: "r"((unsigned)__cvta_generic_to_shared(to)), "l"(from) : "memory")"""
_COPY_OR_ZERO = """\
// Starts a copy from global to shared memory. Unless `inside`, it reads 0 bytes, at `valid`, and writes zeros.
#define CP_ASYNC_OR_ZERO(cache, bytes, to, from, inside, valid) \\
  do { \\
    const bool _inside = (inside); \\
    asm volatile("cp.async." #cache ".shared.global [%0], [%1], " #bytes ", %2;" \\
                 :: "r"((unsigned)__cvta_generic_to_shared(to)), "l"(_inside ? (from) : (valid)), \\
                    "r"(_inside ? bytes : 0) : "memory"); \\
  } while (0)"""
_COMMIT = """// Closes a group of the copies that this thread has started. An empty group counts too.
#define CP_ASYNC_COMMIT() asm volatile("cp.async.commit_group;" ::: "memory")"""
_WAIT = """// Waits for this thread's groups, all but the newest `pending`.
#define CP_ASYNC_WAIT(pending) asm volatile("cp.async.wait_group " #pending ";" ::: "memory")"""


@prints(StartCopy)
def _start(copy: StartCopy, call: Call, printer: ExpressionPrinter) -> str:
    target, source, inside = call.args
    assert isinstance(source, Load)
    arguments = (
        f"{'cg' if copy.nbytes == 16 else 'ca'}, {copy.nbytes}, &{printer.text(target)}, &{printer.text(source)}"
    )
    if inside == TRUE:
        printer.helpers[_COPY] = None
        return f"CP_ASYNC({arguments})"
    printer.helpers[_COPY_OR_ZERO] = None
    return f"CP_ASYNC_OR_ZERO({arguments}, {printer.text(inside)}, {printer.names[source.buffer]})"


@prints(CommitCopies)
def _commit(_commit: CommitCopies, _call: Call, printer: ExpressionPrinter) -> str:
    printer.helpers[_COMMIT] = None
    return "CP_ASYNC_COMMIT()"


@prints(WaitForCopies)
def _wait(wait: WaitForCopies, _call: Call, printer: ExpressionPrinter) -> str:
    printer.helpers[_WAIT] = None
    return f"CP_ASYNC_WAIT({wait.pending})"
