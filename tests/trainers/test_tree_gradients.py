import pytest
import torch
from peft import get_peft_model_state_dict

from benchmarks import tree_work
from benchmarks.tree_work import QWEN3_4B, random_model
from confsft.trainer_settings import Lora
from tests.tiny_models import WINDOW
from tests.trainers.examples import DEVICE, distance, gradients, plain_loss, random_tree
from trainers.layers import checkpoint_layers, compile_layers, layers_of, recompute_only_as_needed
from trainers.objective import label_loss
from trainers.pretrained import add_adapter, load_model
from trainers.tree_attention import TREE_ATTENTION
from trainers.tree_batch import TreeBatch, separate

pytestmark = pytest.mark.usefixtures("one_thread")

needs_gpu = pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
families = pytest.mark.parametrize("name", ["qwen3", "llama", "gemma4", "gpt-oss"])
adapters = pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
TREE = random_tree(3, length=320, tails=6)


def trainable(folder, lora, dtype=torch.float32):
    model = load_model(folder, dtype, frozen=lora)
    # Two things would let one rounding change a whole gradient: a near tie between experts, and
    # Gemma's unscaled scores, which with random weights put all attention on one key.
    for layer in layers_of(model.get_decoder()):
        if hasattr(layer.mlp, "router"):
            layer.mlp.router.top_k = layer.mlp.router.num_experts
        if layer.self_attn.scaling == 1:
            layer.self_attn.q_norm.weight.data /= 8
    if lora:
        torch.manual_seed(0)
        for tensor in get_peft_model_state_dict(add_adapter(model, Lora())).values():
            tensor.normal_(std=0.05)  # B starts at zero, which would give A no gradient.
    return model.to(DEVICE)


def backward(model, loss, tree=TREE, bfloat16=False):
    with torch.autocast(DEVICE.type, torch.bfloat16, bfloat16, cache_enabled=False):
        value = loss(model, tree)
    value.backward()
    return value.item(), gradients(model)


def separately(model, tree):
    model.set_attn_implementation("eager")
    return plain_loss(model, [tree])


def as_tree(model, tree):
    model.set_attn_implementation(TREE_ATTENTION)
    return label_loss(model, TreeBatch(tree, DEVICE)) / len(tree.tails)


def joined(found):
    return torch.cat([gradient.flatten() for gradient in found.values()])


@adapters
@families
def test_loss_and_gradients_equal_separate_examples(tiny, name, lora):
    assert sorted(tail.start for tail in TREE.tails)[-2] > 4 * WINDOW
    model = trainable(tiny(name), lora)
    expected_loss, expected = backward(model, separately)
    assert expected.keys() == {key for key, p in model.named_parameters() if p.requires_grad}

    calls = []
    model.get_decoder().layers[0].mlp.register_forward_pre_hook(lambda *_: calls.append(1))
    for checkpointing in (False, True):
        if checkpointing:
            checkpoint_layers(model)
        calls.clear()
        loss, found = backward(model, as_tree)
        assert len(calls) == 1 + checkpointing
        assert loss == pytest.approx(expected_loss, abs=1e-5)
        assert found.keys() == expected.keys()
        assert max(distance(found[key], expected[key]) for key in expected) < 1e-4


@needs_gpu
@adapters
@families
def test_in_bf16_a_tree_is_as_near_to_fp32_as_separate_examples_are(tiny, name, lora):
    torch.compiler.reset()
    trees = [TREE, random_tree(4, length=555, tails=40)]
    exact = [joined(backward(trainable(tiny(name), lora), separately, tree)[1]) for tree in trees]
    model = trainable(tiny(name), lora, torch.bfloat16 if lora else torch.float32)

    def error(loss):
        found = [joined(backward(model, loss, tree, bfloat16=True)[1]) for tree in trees]
        return distance(torch.cat(found), torch.cat(exact))

    floor = error(separately)
    model.set_attn_implementation(TREE_ATTENTION)
    checkpoint_layers(model)
    compile_layers(model)
    assert error(as_tree) < 1.5 * floor < 0.3


@needs_gpu
def test_layers_are_recomputed_only_where_memory_is_short(tiny, monkeypatch):
    model = trainable(tiny("gemma4"), lora=False)
    _, expected = backward(model, as_tree)
    checkpoint_layers(model)
    recompute_only_as_needed(model)
    calls = []
    for layer in layers_of(model.get_decoder()):
        layer.mlp.register_forward_pre_hook(lambda *_: calls.append(1))

    def recomputed():
        calls.clear()
        assert distance(joined(backward(model, as_tree)[1]), joined(expected)) < 1e-5
        return len(calls) - 4

    assert recomputed() == 3  # A layer's size is not yet known.
    assert recomputed() == 0
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (-torch.cuda.memory_reserved(), 0))
    assert recomputed() == 3


@needs_gpu
@pytest.mark.slow
def test_at_qwen3_4bs_shape_a_tree_is_as_near_to_fp32_as_separate_examples_are(monkeypatch):
    """Needs 80 GB. The separate examples go through transformers' own attention."""
    model, tree = random_model(QWEN3_4B, DEVICE), tree_work.random_tree(QWEN3_4B, 16_384)
    # Plain fp32 would take minutes. TF32 rounds eight times finer than bf16.
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    _, exact = backward(model, as_tree, tree)

    def error(found):
        gaps = torch.stack([(found.pop(key) - exact[key]).norm() for key in exact])
        return (gaps.norm() / torch.nn.utils.get_total_norm(exact.values())).item()

    model.set_attn_implementation("sdpa")
    for example in separate(tree):
        with torch.autocast(DEVICE.type, torch.bfloat16, cache_enabled=False):
            loss = label_loss(model, TreeBatch(example, DEVICE))
        (loss / len(tree.tails)).backward()
    floor = error(gradients(model))
    model.set_attn_implementation(TREE_ATTENTION)
    compile_layers(model)
    found = error(backward(model, as_tree, tree, bfloat16=True)[1])
    print(f"Off fp32's gradient: separate examples {floor:.2%}, the tree {found:.2%}")
    assert found < 1.5 * floor < 0.15
