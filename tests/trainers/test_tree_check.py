import pytest
import torch
import transformers

from trainers.pretrained import load_model
from trainers.tree_check import TOLERANCE, tree_error, why_no_tree

pytestmark = pytest.mark.usefixtures("one_thread")

LONG_ROPE = {"rope_type": "longrope", "short_factor": [1.0] * 16, "long_factor": [2.0] * 16}


def other_architecture(model_type, **settings):
    torch.manual_seed(0)
    shape = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 256}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(model_type, **shape, **heads, **settings)
    return transformers.AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize("name", ["qwen3", "llama", "gemma4", "gpt-oss", "gpt-oss-mxfp4"])
def test_a_bf16_model_passes_by_a_wide_margin_and_is_left_as_it_was(tiny, device, name):
    model = load_model(tiny(name), torch.bfloat16, frozen=True)
    before = {key: tensor.clone() for key, tensor in model.state_dict().items()}
    attention = model.config.get_text_config()._attn_implementation
    assert tree_error(model, device) < TOLERANCE / 100
    assert why_no_tree(model, device) is None
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.config.get_text_config()._attn_implementation == attention


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["gemma4", "gpt-oss"])
@pytest.mark.parametrize("window", [None, 33], ids=["lost", "off-by-one"])
def test_a_window_that_is_only_in_the_models_mask_is_caught(tiny, device, name, dtype, window):
    model = load_model(tiny(name), dtype, frozen=True)
    model.get_decoder().layers[0].self_attn.sliding_window = window
    assert "from a plain forward pass" in why_no_tree(model, device)


def test_the_check_reaches_past_a_long_window(device):
    model = other_architecture(
        "qwen3", use_sliding_window=True, sliding_window=1024, max_window_layers=1
    )
    assert why_no_tree(model, device) is None
    model.model.layers[1].self_attn.sliding_window = None
    assert "from a plain forward pass" in why_no_tree(model, device)


def test_recurrent_layers_are_named_and_would_be_caught_unnamed(tiny, device):
    model = load_model(tiny("qwen3.5"), torch.bfloat16, frozen=True)
    assert "linear_attention" in why_no_tree(model, device)
    assert tree_error(model, device) > 100 * TOLERANCE


@pytest.mark.parametrize(
    ("model_type", "settings", "reason"),
    [
        ("mistral", {"sliding_window": 16}, None),
        ("qwen2", {}, None),
        (
            "qwen3_moe",
            {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
            None,
        ),
        ("gemma2", {"sliding_window": 16}, "caps attention scores"),
        ("lfm2", {"layer_types": ["conv", "full_attention"]}, "conv layers"),
        ("deepseek_v3", {"kv_lora_rank": 16, "q_lora_rank": 16}, "differ in size"),
        ("phi3", {"rope_parameters": LONG_ROPE}, "rotary embedding"),
        ("bloom", {}, "cannot be replaced"),
    ],
)
def test_other_architectures_pass_or_say_why_not(device, model_type, settings, reason):
    verdict = why_no_tree(other_architecture(model_type, **settings), device)
    assert verdict is None if reason is None else reason in verdict
