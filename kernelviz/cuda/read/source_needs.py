"""Find which GPU features CUDA source uses, and whether it needs a cooperative launch, without compiling it."""

from __future__ import annotations

import re

from kernelviz.cuda.read.preprocessor import without_architecture_choices
from kernelviz.cuda.read.scanner import KernelText, after_arguments, closing, split_list, without_comments
from kernelviz.hardware.attributes import CLUSTER_BOUND, CLUSTERS
from kernelviz.hardware.devices import Feature
from kernelviz.hardware.fragments import LDMATRIX
from kernelviz.ir.calls import CP_ASYNC

# Source seems to use a feature if all of that feature's patterns occur in it.
_MENTIONS = {
    CLUSTERS: (
        r"\b__cluster\w|\bthis_cluster\b|\bcluster_group\b|\bbarrier\.cluster\b|"
        r"%n?clusterid\b|%cluster_n?cta|%is_explicit_cluster|\bmapa\.",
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


def features_mentioned(text: str) -> list[Feature]:
    """Return the features that `text` seems to use, but for those with a fallback under a test of `__CUDA_ARCH__`."""
    code = without_architecture_choices(without_comments(text, strings=False))
    found = [feature for feature, patterns in _MENTIONS.items() if all(re.search(p, code) for p in patterns)]
    openings = (bounds.end() - 1 for bounds in re.finditer(r"__launch_bounds__\s*+\(", code))
    if any(len(split_list(code[start + 1 : after_arguments(code, start)])) == 3 for start in openings):
        found.append(CLUSTER_BOUND)
    return found


def syncs_grid(source: str, kernel: KernelText) -> bool:
    """Return whether the kernel, or a function that it calls, has a grid barrier."""
    if "this_grid" not in source:
        return False
    code = _with_callees(without_comments(source), kernel)
    names = re.findall(r"\b(\w++)\s*+[=({]\s*+[\w:]*?this_grid\b|\bgrid_group[\s&]++(?:const[\s&]++)?(\w++)", code)
    variables = {name for pair in names for name in pair if name} - {"sync"}
    grid = "|".join([r"this_grid\s*+\(\s*+\)", *(rf"{name}\b" for name in variables)])
    return bool(
        re.search(rf"\b(?:{grid})\s*+\.\s*+(?:sync|barrier_wait)\b|\bsync\s*+\(\s*+(?:\w++::)*(?:{grid})", code)
    )


def _with_callees(code: str, kernel: KernelText) -> str:
    """Return the kernel's body, followed by the parameters and body of each function that it may call."""
    definitions: dict[str, list[tuple[int, int]]] = {}
    for found in re.finditer(r"\b(?!(?:if|for|while|switch)\b)(\w++)\s*+\([^;{}()]*+\)[\s\w]*+\{", code):
        definitions.setdefault(found[1], []).append((found.end(1), found.end() - 1))
    texts = [code[start:end] for start, end in kernel.bodies]
    budget = len(code)  # keeps the work linear where definitions are nested
    for text in texts:  # the list grows as callees are found
        for name in dict.fromkeys(re.findall(r"\w+", text)):
            for start, brace in definitions.pop(name, ()):
                if budget > 0:
                    texts.append(code[start : closing(code, brace)])
                    budget -= len(texts[-1])
    return "\n".join(texts)
