"""What CUDA text asks of a GPU and of its launch, read without compiling it."""

from __future__ import annotations

import re

from kernelviz.cuda.read.scanner import KernelText, blanked, closing, split_list, without_comments
from kernelviz.hardware.attributes import CLUSTER_BOUND, CLUSTERS
from kernelviz.hardware.devices import Feature
from kernelviz.hardware.fragments import LDMATRIX
from kernelviz.ir.async_copies import CP_ASYNC

# A mention of each pattern in one entry suggests the feature.
_MENTIONS = {
    CLUSTERS: (
        r"\b__cluster\w|\bthis_cluster\b|\bcluster_group\b|\bbarrier\.cluster\b|%n?clusterid\b|%cluster_n?cta|%is_explicit_cluster|\bmapa\.",
    ),
    # From 8.0 on, a copy that completes on a `cuda::barrier` uses mbarrier, which the simulator lacks.
    CP_ASYNC: (
        r"(?s)\bcp\.async\.|\b__pipeline_memcpy_async\b|"
        r"\A(?!.*(?:barrier\s*+<|pipeline_shared_state)).*\bmemcpy_async\b",
    ),
    Feature("cp.async.bulk", 90): (r"\bcp\.async\.bulk\b",),
    Feature("mma.sync of this shape or type", 80): (r"\bmma\.sync[\w.]{0,80}\.(?:m16n8k(?!8\b)|bf16|tf32|f64)",),
    Feature("mma.sync on float8", 89): (r"\bmma\.sync[\w.]{0,80}\.e(?:4m3|5m2)\b",),
    LDMATRIX: (r"\bldmatrix\.",),
    Feature("stmatrix", 90): (r"\bstmatrix\.",),
    Feature("WMMA on bfloat16", 80): (r"\bwmma\b", r"nv_bfloat16\b"),
    Feature("WMMA on tf32", 80): (r"\bprecision\s*+::\s*+tf32\b",),
    Feature("WMMA on double", 80): (r"\bwmma\b", r"\bfragment\s*+<[^;>]{0,200}\bdouble\b"),
    Feature("a warp reduction (__reduce_*_sync)", 80): (r"\b__reduce_[a-z]++_sync\b|\bredux\.sync\b",),
}
_CONDITIONAL = re.compile(r"^[ \t]*+#[ \t]*+(if|el|endif)((?:\\\n|[^\n])*+)", re.M)
_GIVES_UP = re.compile(r"#[ \t]*+error\b|\b(?:static_)?assert\b|\b__trap\b")
_MAX_ARGUMENTS_LENGTH = 500


def features_mentioned(text: str) -> list[Feature]:
    """Those that `text` seems to use, other than where a test of `__CUDA_ARCH__` has a way round them."""
    code = _without_choices(without_comments(text, strings=False))
    found = [feature for feature, patterns in _MENTIONS.items() if all(re.search(p, code) for p in patterns)]
    bounds = (
        code[m.end() - 1 : m.end() + _MAX_ARGUMENTS_LENGTH] for m in re.finditer(r"__launch_bounds__\s*+\(", code)
    )
    has_third = any(len(split_list(rest[1 : closing(rest, 0) - 1])) == 3 for rest in bounds)
    return found + [CLUSTER_BOUND] * has_third


def _without_choices(code: str) -> str:
    """Without the conditionals that test for an architecture and have a working `#else`."""
    opened: list[list[re.Match[str]]] = []
    spans: list[tuple[int, int]] = []
    for directive in _CONDITIONAL.finditer(code) if "__CUDA_ARCH__" in code else ():
        if directive[1] == "if":
            opened.append([directive])
        elif opened and directive[1] == "el":
            opened[-1].append(directive)
        elif opened and len(branches := opened.pop()) > 1:
            start = branches[0].start()
            is_choice = any("__CUDA_ARCH__" in test[2] and re.search(r"\d{3}", test[2]) for test in branches)
            if is_choice and not _GIVES_UP.search(code, start, directive.start()):
                while spans and spans[-1][0] > start:
                    spans.pop()
                spans.append((start, directive.start()))
    pieces = []
    position = 0
    for start, end in spans:
        pieces += [code[position:start], blanked(code[start:end])]
        position = end
    return "".join([*pieces, code[position:]])


def syncs_grid(source: str, kernel: KernelText) -> bool:
    """Whether the kernel, or a function that it calls, waits for the whole grid."""
    if "this_grid" not in source:
        return False
    code = _with_callees(without_comments(source), kernel)
    names = re.findall(r"\b(\w++)\s*+[=({]\s*+[\w:]*?this_grid\b|\bgrid_group[\s&]++(?:const[\s&]++)?(\w++)", code)
    given = {name for pair in names for name in pair if name} - {"sync"}
    grid = "|".join([r"this_grid\s*+\(\s*+\)", *(rf"{name}\b" for name in given)])
    return bool(
        re.search(rf"\b(?:{grid})\s*+\.\s*+(?:sync|barrier_wait)\b|\bsync\s*+\(\s*+(?:\w++::)*(?:{grid})", code)
    )


def _with_callees(code: str, kernel: KernelText) -> str:
    """The kernel's body, and the parameters and body of each function that it reaches by name."""
    definitions: dict[str, list[tuple[int, int]]] = {}
    for found in re.finditer(r"\b(?!(?:if|for|while|switch)\b)(\w++)\s*+\([^;{}()]*+\)[\s\w]*+\{", code):
        definitions.setdefault(found[1], []).append((found.end(1), found.end() - 1))
    texts = [code[start:end] for start, end in kernel.bodies]
    room = len(code)  # only definitions that lie inside each other can use it up
    for text in texts:  # it grows as callees are found
        for name in dict.fromkeys(re.findall(r"\w+", text)):
            for start, brace in definitions.pop(name, ()):
                if room > 0:
                    texts.append(code[start : closing(code, brace)])
                    room -= len(texts[-1])
    return "\n".join(texts)
