"""Counts the kernels of an optimized HLO module, and the bytes of their operands and results."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

ITEM_BYTES = {"f32": 4, "s32": 4, "u32": 4, "bf16": 2, "f16": 2, "pred": 1}
"""Arrays of s8 and u8 are library workspaces, and do not count."""

_COMPUTATION = re.compile(r"^(ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(
    r"^\s*(?:ROOT )?(?P<name>%\S+) = (?P<shape>.*?) (?P<opcode>[a-z-]+)"
    r"\((?P<operands>.*?)\)(?P<attributes>.*)$",
    re.MULTILINE,
)


class Kernel(NamedTuple):
    name: str
    is_library_call: bool
    """True for cuBLAS and cuDNN, false for XLA's own fusions."""
    launch_count: int
    byte_count: int
    """Of one launch. A sliced operand counts in full."""


def list_kernels(hlo_text: str) -> list[Kernel]:
    """A loop with an unknown trip count, such as decoding's, counts as one iteration."""
    matches = list(_COMPUTATION.finditer(hlo_text))
    bodies = {match[2]: match[3] for match in matches}

    def visit_computation(name: str, launch_count: int) -> Iterator[Kernel]:
        instructions = list(_INSTRUCTION.finditer(bodies[name]))
        sizes = {match["name"]: _count_bytes(match["shape"]) for match in instructions}
        for match in instructions:
            opcode, attributes = match["opcode"], match["attributes"]
            if opcode in ("fusion", "custom-call"):
                arrays = {match["name"], *re.findall(r"%[\w.-]+", match["operands"])}
                byte_count = sum(sizes.get(array, 0) for array in arrays)
                yield Kernel(match["name"], opcode == "custom-call", launch_count, byte_count)
            elif callee := re.search(r"(?:body|calls)=(%[\w.-]+)", attributes):
                trips = re.search(r'known_trip_count":\{"n":"(\d+)', attributes)
                if not opcode.endswith("-done"):
                    yield from visit_computation(
                        callee[1], launch_count * int(trips[1] if trips else 1)
                    )

    [entry] = (match[2] for match in matches if match[1])
    return list(visit_computation(entry, 1))


def _count_bytes(shape: str) -> int:
    return sum(
        ITEM_BYTES.get(dtype, 0) * math.prod(int(size) for size in sizes.split(",") if size)
        for dtype, sizes in re.findall(r"(\w+)\[([\d,]*)\]", shape)
    )
