"""Print calls of intrinsics: warp functions, atomics, barriers, asynchronous copies and bit operations."""

from __future__ import annotations

from kernelviz.cuda.c_types import WORDS
from kernelviz.cuda.print.context import PrintContext
from kernelviz.cuda.print.tensor_cores import print_tensor_core_call
from kernelviz.hardware.warp import FULL_MASK
from kernelviz.ir.bits import Pack, Reinterpret, ToFourBits, Unpack
from kernelviz.ir.calls import (
    Atomic,
    BlockGroupBarrier,
    ClusterPlace,
    CommitCopies,
    CountBits,
    Fence,
    Invoke,
    Printf,
    StartCopy,
    SyncWarp,
    UserFunction,
    Vote,
    WaitForCopies,
)
from kernelviz.ir.dtypes import INT4, INT16, INT32, INT64, UINT16, UINT32, DType
from kernelviz.ir.expr import TRUE, Call, Const, Expr, Load
from kernelviz.ir.subscripts import CheckedPosition, parts_of

# These are macros, not functions, so that a finding about a copy names the kernel's own line.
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
_PACK = """__device__ inline unsigned char pack_4_bits(int low, int high) {
  return (low & 15) | (high & 15) << 4;
}"""
# The integer types that have an intrinsic such as `__float_as_int`, by size in bytes.
_INTEGERS = {
    2: {UINT16: "ushort", INT16: "short"},
    4: {UINT32: "uint", INT32: "int"},
    8: {INT64: "longlong"},
}
_FROM_BITS = """template <typename T>
__device__ inline T from_bits(unsigned char bits) {
  T value;
  value.__x = bits;
  return value;
}"""
_CLUSTER_INDICES = {"block": "__clusterRelativeBlockIdx()", "cluster": "__clusterIdx()"}
_ESCAPES = {"\n": "\\n", "\t": "\\t", '"': '\\"', "\\": "\\\\"}


def print_call(call: Call, printer: PrintContext) -> str:
    """Return `call` as one line of C++ that needs no brackets around it."""
    args = call.args
    if call.what.feature:
        printer.features.add(call.what.feature)
    match what := call.what:
        case Invoke():
            return f"{printer.names[what.name]}({', '.join(_arguments(call, printer))})"
        case UserFunction():
            for dtype in filter(None, (*what.parameters, what.result)):
                printer.c_type(dtype)  # includes its header
            printer.define(what.source)
            return f"{what.name}({', '.join(_arguments(call, printer))})"
        case Printf():
            return f"printf({', '.join([_string_literal(what.template), *_arguments(call, printer)])})"
        case SyncWarp():
            return "__syncwarp()" if args[0] == Const(FULL_MASK, UINT32) else printer.call("__syncwarp", args)
        case Fence():
            return "__threadfence()"
        case Vote():
            vote = printer.call(f"__{what.kind}_sync", args)
            return vote if what.kind == "ballot" else f"bool({vote})"
        case Atomic():
            return _atomic(what, args, printer)
        case ClusterPlace() if what.kind == "rank":
            return "int(__clusterRelativeBlockRank())"
        case ClusterPlace():
            return f"int({_CLUSTER_INDICES[what.kind]}.{'xyz'[what.axis]})"
        case BlockGroupBarrier() if what.group == "cluster":
            # This is `this_cluster().sync()`, without a header that takes a second to compile.
            return "__cluster_barrier_arrive(); __cluster_barrier_wait()"
        case BlockGroupBarrier():
            printer.headers.add("cooperative_groups.h")
            return "cooperative_groups::this_grid().sync()"
        case StartCopy():
            return _start_copy(what, args, printer)
        case CommitCopies():
            printer.define(_COMMIT)
            return "CP_ASYNC_COMMIT()"
        case WaitForCopies():
            printer.define(_WAIT)
            return f"CP_ASYNC_WAIT({what.pending})"
        case CountBits():
            return printer.call("__popcll" if args[0].dtype.itemsize == 8 else "__popc", args)
        case Reinterpret() if what.dtype.itemsize == 1:
            return _reinterpret_byte(what, args[0], printer)
        case Reinterpret():
            return _reinterpret(what.source, what.dtype, args[0], printer)
        case ToFourBits() if what.saturates:
            low, high = what.dtype.limits
            clamped = f"min(max(x, {low}), {high})"
            return printer.call(_define_helper(what.dtype, "saturate", "int x", clamped, printer), args)
        case ToFourBits():
            return printer.call(_define_wrap(what.dtype, printer), args)
        case Unpack():
            half = _low_four_bits("(pair >> 4 * high)", what.dtype)
            unpack = _define_helper(what.dtype, "unpack", "unsigned char pair, int high", half, printer)
            return printer.call(unpack, args)
        case Pack():
            printer.define(_PACK)
            return printer.call("pack_4_bits", args)
        case CheckedPosition():
            return _checked_position(what, call, printer)
    return print_tensor_core_call(call, printer)


def from_bits(dtype: DType, bits: str, printer: PrintContext) -> str:
    """Return the C++ for the one-byte float whose bit pattern is `bits`."""
    printer.define(_FROM_BITS)
    return f"from_bits<{printer.c_type(dtype)}>({bits})"


def _arguments(call: Call, printer: PrintContext) -> list[str]:
    """Return the text of each argument, with an address wherever the function takes a pointer."""
    texts = [printer.text(arg, unsigned_ok=False) for arg in call.args]
    for position in call.what.pointers:
        element = call.args[position]
        assert isinstance(element, Load)
        is_first = all(isinstance(index, Const) and not index.value for index in element.indices)
        texts[position] = printer.names[element.buffer] if is_first and element.indices else f"&{texts[position]}"
    return texts


def _string_literal(text: str) -> str:
    def escaped(character: str) -> str:
        is_plain = character.isascii() and character.isprintable()
        return _ESCAPES.get(character) or (character if is_plain else "".join(f"\\{b:03o}" for b in character.encode()))

    # `//` is escaped, so that a program which searches for extent comments finds none in a user's string.
    return '"' + "".join(map(escaped, text)).replace("//", "/\\057") + '"'


def _atomic(atomic: Atomic, args: tuple[Expr, ...], printer: PrintContext) -> str:
    name = "atomicCAS" if atomic.operation == "cas" else f"atomic{atomic.operation.capitalize()}"
    element, *operands = (printer.text(arg, unsigned_ok=False) for arg in args)
    if atomic.dtype is INT64 and atomic.operation in ("add", "exch", "cas"):  # CUDA has only unsigned overloads
        return f"static_cast<long long>({name}((unsigned long long*)&{element}, {', '.join(operands)}))"
    return f"{name}(&{element}, {', '.join(operands)})"


def _start_copy(copy: StartCopy, args: tuple[Expr, ...], printer: PrintContext) -> str:
    target, source, inside = args
    assert isinstance(source, Load)
    cache = "cg" if copy.nbytes == 16 else "ca"
    arguments = f"{cache}, {copy.nbytes}, &{printer.text(target)}, &{printer.text(source)}"
    if inside == TRUE:
        printer.define(_COPY)
        return f"CP_ASYNC({arguments})"
    printer.define(_COPY_OR_ZERO)
    return f"CP_ASYNC_OR_ZERO({arguments}, {printer.text(inside)}, {printer.names[source.buffer]})"


def _reinterpret_byte(what: Reinterpret, value: Expr, printer: PrintContext) -> str:
    target = what.dtype
    c_type = printer.c_type(target)
    bits = f"{printer.atom(value)}.__x" if what.source.is_float else printer.atom(value)
    if target.is_integer and target.bits == 4:
        return f"{_define_wrap(target, printer)}({bits})"
    if what.kept_bits < 8:
        masked = f"{bits} & {2**what.kept_bits - 1:#x}"
        bits = masked if target.is_float else f"({masked})"
    return from_bits(target, bits, printer) if target.is_float else f"({c_type}){bits}"


def _reinterpret(source: DType, target: DType, value: Expr, printer: PrintContext) -> str:
    c_type = printer.c_type(target)
    if not source.is_float and not target.is_float:
        return f"({c_type}){printer.atom(value)}"
    integers = _INTEGERS[target.itemsize]
    between = next((dtype for dtype in (source, target) if dtype in integers), next(iter(integers)))
    text = printer.text(value, unsigned_ok=False)
    if source.is_float:
        text = f"__{WORDS[source]}_as_{integers[between]}({text})"
    if target.is_float:
        return f"__{integers[between]}_as_{WORDS[target]}({text})"
    return text if between is target else f"({c_type}){text}"


def _low_four_bits(text: str, dtype: DType) -> str:
    return f"(({text} & 15) ^ 8) - 8" if dtype is INT4 else f"{text} & 15"


def _define_wrap(dtype: DType, printer: PrintContext) -> str:
    return _define_helper(dtype, "wrap", "int x", _low_four_bits("x", dtype), printer)


def _define_helper(dtype: DType, verb: str, parameters: str, value: str, printer: PrintContext) -> str:
    """Define a device function that returns `value`, and return its name."""
    name = f"{verb}_{dtype}"
    printer.define(f"__device__ inline {printer.c_type(dtype)} {name}({parameters}) {{\n  return {value};\n}}")
    return name


def _checked_position(what: CheckedPosition, call: Call, printer: PrintContext) -> str:
    """Return a flat position whose indices pass through `kernelviz_index`, for the PTX simulator to check."""
    parts = parts_of(call)
    position = f"(long long){printer.atom(parts.indices[0])}"
    for axis in range(1, len(parts.indices)):
        index = printer.atom(parts.indices[axis])
        extent = printer.atom(parts.extents[axis - 1])
        if axis in what.axes:
            mark = f"kernelviz_index<{axis}, false, 1>"
            index = f"{mark}({index}, {extent})"
            if axis == len(parts.extents) and what.count > 1:
                index = f"({mark}({index} + {what.count - 1}, {extent}) - {what.count - 1})"
        position = f"({position} * {extent} + {index})"
    return position
