"""Each quicker form against vLLM's own."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from confsft import cpu_build

pytestmark = pytest.mark.skipif(not cpu_build.installed(), reason="they are for the CPU build")
SIZE = 300


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.lists(
        st.tuples(st.sampled_from([1, 5, 20, 290, SIZE]), st.sampled_from([0.3, 0.95, 1.0])),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from([1e-4, 0.1, 4]),
    st.integers(0, 99),
)
def test_truncation_keeps_what_vllm_keeps(rows, rounding, seed):
    from actors.cpu_kernels import apply_top_k_top_p, truncated

    logits = 2 * torch.randn(len(rows), SIZE, generator=torch.Generator().manual_seed(seed))
    logits = (logits / rounding).round() * rounding
    k, p = (torch.tensor(column) for column in zip(*rows, strict=True))
    ours, theirs = truncated(logits.clone(), k, p), apply_top_k_top_p(logits.clone(), k, p)
    # Which of two equal tokens top-p drops is up to the sort.
    assert torch.equal(ours.sort().values, theirs.sort().values)
    assert torch.equal(ours[ours.isfinite()], logits[ours.isfinite()])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(3, 64), (3, 4, 32), (2, 40)])
@pytest.mark.parametrize("adds", [False, True])
def test_norms_equal_their_definition(shape, dtype, adds):
    from vllm.config import VllmConfig, set_current_vllm_config

    from actors.cpu_kernels import RMSNorm, normalised

    torch.manual_seed(0)
    with set_current_vllm_config(VllmConfig()):
        norm = RMSNorm(shape[-1], dtype=dtype).requires_grad_(False)
    norm.weight.normal_()
    x = torch.randn(*shape[:-1], 2 * shape[-1], dtype=dtype)[..., : shape[-1]]  # Strided.
    residual = torch.randn(shape, dtype=dtype) if adds else None
    total = x.double() + (residual if adds else 0)
    expected = total / (total.square().mean(-1, keepdim=True) + 1e-6).sqrt() * norm.weight
    found = normalised(norm, x, residual)
    tolerance = dict.fromkeys(("rtol", "atol"), 1e-5 if dtype == torch.float32 else 0.02)
    torch.testing.assert_close((found[0] if adds else found).double(), expected, **tolerance)
    if adds:
        torch.testing.assert_close(found[1].double(), total, **tolerance)


@pytest.mark.parametrize("shape", [(3, 64), (2, 3, 32), (2, 40)])
def test_the_gate_equals_its_definition(shape):
    from actors.cpu_kernels import SiluAndMul, gated

    x = 30 * torch.randn(shape, generator=torch.Generator().manual_seed(0)) ** 3
    gate, value = x.chunk(2, -1)
    torch.testing.assert_close(gated(SiluAndMul, x), gate * gate.sigmoid() * value)
