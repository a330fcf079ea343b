from benchmarks.hlo import Kernel, list_kernels

HLO = """HloModule example

%fused (a: f32[4]) -> f32[4] {
  ROOT %inner = f32[4]{0} negate(%a)
}

%body (carry: f32[4]) -> f32[4] {
  %carry = f32[4]{0} parameter(0)
  ROOT %negate = f32[4]{0} fusion(%carry), kind=kLoop, calls=%fused
}

ENTRY %main (x: bf16[2,3]) -> f32[4] {
  %x = bf16[2,3]{1,0} parameter(0)
  %gemm = (f32[2,2]{1,0}, s8[64]{0}) custom-call(%x, %x), custom_call_target="gemm"
  %flat = f32[4]{0} get-tuple-element(%gemm), index=0
  ROOT %loop = f32[4]{0} while(%flat), body=%body, backend_config={"known_trip_count":{"n":"5"}}
}
"""


def test_list_kernels_counts_operands_once_and_loops_by_trip_count():
    assert list_kernels(HLO) == [
        Kernel("%gemm", is_library_call=True, launch_count=1, byte_count=16 + 12),
        Kernel("%negate", is_library_call=False, launch_count=5, byte_count=16 + 16),
    ]
