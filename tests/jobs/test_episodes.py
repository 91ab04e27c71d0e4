"""The classifier and its commands, on a tiny random encoder and a corpus made from templates."""

import json
import random
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import (
    AutoModel,
    BertConfig,
    BertModel,
    BertTokenizer,
    PreTrainedTokenizerFast,
    T5Config,
)

from confsft.analysis.episodes.corpus import CATEGORIES, hold_out, read_corpus
from confsft.errors import UserError
from jobs import episodes
from jobs.cli import main
from tests.tiny_models import tiny_model
from trainers import episode_encoder
from trainers.episode_classifier import EpisodeClassifier, Training
from trainers.episode_encoder import SentenceEncoder

FILLER = ["the", "sum", "of", "x", "is", "odd"]


def sentence(category, words=1):
    return " ".join([category, *FILLER[:words]]) + "."


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as stopped:
        main(["episodes", *map(str, arguments)])
    return stopped.value.code, *capsys.readouterr()


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *FILLER]
    words += map(str.lower, CATEGORIES)
    BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    model = BertModel(BertConfig(vocab_size=len(words), num_hidden_layers=4, **sizes))
    torch.nn.init.normal_(model.get_input_embeddings().weight)  # So that words outweigh places.
    model.save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    generator = random.Random(0)
    rows = [
        {"trace": trace, "sentence": sentence(label, generator.randrange(7)), "label": label}
        for trace in range(12)
        for label in generator.choices(CATEGORIES, k=24)
    ]
    return write_lines(tmp_path_factory.mktemp("corpus") / "corpus.jsonl", rows)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory, corpus, encoder):
    folder = tmp_path_factory.mktemp("classifier")
    episodes.train(corpus, folder, Training(encoder=encoder))
    return folder


@pytest.fixture
def two_sets(tmp_path):
    read, verify, plan = sentence("Read", 1), sentence("Verify", 4), sentence("Plan", 0)
    base = [f"<think>\n{read} {verify}\n</think>\n\n{plan}", f"<think>{verify}", "</think>5"]
    other = [f"{read}\n\n{read}</think>{verify}", f"{read} {plan}</think>"]
    return [
        write_lines(tmp_path / name, ({"text": t, "problem_id": n} for n, t in enumerate(texts)))
        for name, texts in (("base.jsonl", base), ("completions.jsonl", other))
    ]


@pytest.mark.parametrize("name", ["qwen3", "llama"])
def test_states_are_those_of_the_whole_model_before_and_after_saving(name, tmp_path):
    source = tiny_model(name, tmp_path / "whole")
    encoder = SentenceEncoder(source, layers=[1, 2])
    encoder.save(tmp_path / "saved")
    sentences = ["Wait, the final answer is 5.", " so far ", "\u200b"]
    lines = [
        encoder.tokenizer.encode(each.strip(), add_special_tokens=False)
        + encoder.tokenizer.encode("\n", add_special_tokens=False)
        for each in sentences
    ]
    start = encoder.tokenizer.eos_token_id if name == "qwen3" else encoder.tokenizer.bos_token_id
    whole, ids, expected = AutoModel.from_pretrained(source, dtype=torch.float32), [start], []
    for line in lines:
        ids += line
        hidden = whole(torch.tensor([ids]), output_hidden_states=True).hidden_states
        states = torch.cat(hidden[1:], -1)[0, -len(line) :].detach()
        expected.append(torch.cat([states.mean(0), states[:4].mean(0), states[-1]]))
    for each in (encoder, SentenceEncoder(tmp_path / "saved", [1, 2])):
        (window,) = each.read(sentences)
        np.testing.assert_allclose(window.states, torch.stack(expected), atol=1e-4)


def test_a_long_trace_is_read_in_windows_that_know_nothing_of_each_other(encoder, monkeypatch):
    monkeypatch.setattr(episode_encoder, "WINDOW_TOKENS", 8)
    reader = SentenceEncoder(encoder)
    trace = [sentence("Read"), sentence("Plan"), sentence("Verify"), "x " * 600, "\u200b"]
    windows = list(reader.read(trace))
    assert [each.sentences for each in windows] == [trace[:2], trace[2:3], trace[3:4], trace[4:]]
    np.testing.assert_array_equal(windows[1].states, next(reader.read(trace[2:3])).states)
    assert list(reader.read([])) == []


def test_a_special_tokens_name_in_a_sentence_is_read_as_text(encoder):
    reader = SentenceEncoder(encoder)
    (named,), (spaced,) = reader.read(["x [SEP]"]), reader.read(["x [ SEP ]"])
    np.testing.assert_array_equal(named.states, spaced.states)


def test_the_folder_holds_what_the_training_traces_alone_teach(classifier, corpus, encoder):
    taught, _ = hold_out(read_corpus(corpus), 0.15, 0)
    pair = (
        EpisodeClassifier.fit(CATEGORIES, SentenceEncoder(encoder), taught),
        EpisodeClassifier.load(classifier),
    )
    sentences = ["Plan the sum.", "Verify Read", "unknown " * 600]
    fresh, loaded = (each.regression.scores(*each.encoder.read(sentences)) for each in pair)
    np.testing.assert_allclose(loaded, fresh, atol=1e-3)
    assert pair[1].encoder.layers == [2, 3]


def test_a_corpus_of_seven_categories_gives_seven(corpus, encoder, tmp_path):
    rows = [row for row in map(json.loads, corpus.open()) if row["label"] != "Answer"]
    seven = write_lines(tmp_path / "seven.jsonl", rows)
    episodes.train(seven, tmp_path / "out", Training(encoder=encoder))
    loaded = EpisodeClassifier.load(tmp_path / "out")
    assert loaded.categories == CATEGORIES[:7]
    assert loaded.label([sentence(name) for name in CATEGORIES[:7]]) == list(CATEGORIES[:7])


def test_shares_are_of_thinking_tokens(classifier, two_sets, tmp_path, capsys):
    status, out, _ = run(capsys, "shares", classifier, two_sets[0], tmp_path, "--json")
    found = json.loads(out)
    zeros = dict.fromkeys(CATEGORIES, 0)
    assert status == 0
    assert found["base"]["shares"] == pytest.approx(zeros | {"Read": 1 / 6, "Verify": 5 / 6})
    assert found["other"]["shares"] == pytest.approx(zeros | {"Read": 0.8, "Plan": 0.2})
    assert found["shift"]["total_variation"] == pytest.approx(5 / 6)
    assert [found["base"][key] for key in ("traces", "unended", "without_thinking")] == [2, 1, 1]


def test_the_table_shows_the_change_and_warns_of_different_problems(classifier, two_sets, capsys):
    _, out, _ = run(capsys, "shares", classifier, *two_sets)
    assert out.splitlines()[6].split()[:6] == ["Verify", "83.3%", "6", "0.0%", "0", "-83.3"]
    assert "Total variation: 83.3%." in out
    assert "different problems" in out


def test_another_tokenizer_counts_the_tokens(classifier, two_sets, tmp_path):
    by_spaces = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
    by_spaces.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=by_spaces).save_pretrained(tmp_path / "spaces")
    found = episodes.measure(classifier, two_sets[0], tokenizer=tmp_path / "spaces", limit=1)
    assert found.base.mean_tokens == dict.fromkeys(CATEGORIES, 0) | {"Read": 2, "Verify": 5}


def test_train_scores_the_held_out_traces_and_score_all(corpus, encoder, tmp_path, capsys):
    options = ["--encoder", encoder, "--held-out", 0.25, "--json"]
    status, out, _ = run(capsys, "train", corpus, "--out", tmp_path / "a" / "b", *options)
    result = json.loads(out)
    assert (status, result["traces"], result["sentences"], result["kappa"]) == (0, 3, 72, 1)
    _, out, _ = run(capsys, "score", tmp_path / "a" / "b", corpus)
    assert out.startswith("Kappa 1.000")
    assert "Sentences: 288." in out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "{classifier}"], "is not empty"),
        (["--out", "{corpus}/out"], "Cannot write to"),
        (["--out", "memory://out"], "local folder"),
        (["--out", "{tmp}/out", "--encoder", "{tmp}"], "Cannot load"),
        (["--out", "{tmp}/out", "--held-out", "15"], "held_out: Input should be less than 1"),
    ],
)
def test_train_refuses_before_it_trains(classifier, corpus, tmp_path, capsys, options, message):
    filled = [each.format(classifier=classifier, corpus=corpus, tmp=tmp_path) for each in options]
    status, _, err = run(capsys, "train", corpus, *filled)
    assert status == 2
    assert message in err
    assert not any(tmp_path.iterdir())


def test_an_encoder_of_another_kind_or_with_a_tensor_missing_is_refused(encoder, tmp_path):
    broken = shutil.copytree(encoder, tmp_path / "broken")
    tensors = load_file(broken / "model.safetensors")
    del tensors["encoder.layer.0.output.dense.bias"]
    save_file(tensors, broken / "model.safetensors", {"format": "pt"})
    with pytest.raises(UserError, match=r"lacks the tensor encoder\.layer\.0\.output"):
        SentenceEncoder(broken)
    T5Config().save_pretrained(broken)
    with pytest.raises(UserError, match="neither a plain language model"):
        SentenceEncoder(broken)


def test_a_newer_or_broken_classifier_is_refused(classifier, tmp_path):
    copy = shutil.copytree(classifier, tmp_path / "copy")
    (copy / "regression.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match="does not hold a whole episode classifier"):
        EpisodeClassifier.load(copy)
    (copy / "classifier.json").write_text('{"format_version": 4}')
    with pytest.raises(UserError, match="format version 4"):
        EpisodeClassifier.load(copy)


def test_traces_without_thinking_are_refused(classifier, tmp_path):
    traces = write_lines(tmp_path / "a.jsonl", [{"text": "<think>\n\n</think>\n\n5"}])
    with pytest.raises(UserError, match="holds no thinking"):
        episodes.measure(classifier, traces)


def test_one_benchmark_can_be_measured_alone(classifier, tmp_path):
    rows = [{"text": sentence(name), "benchmark": name.lower()} for name in ("Read", "Plan")]
    traces = write_lines(tmp_path / "a.jsonl", rows)
    assert episodes.measure(classifier, traces, benchmark="plan").base.shares["Plan"] == 1
    with pytest.raises(UserError, match="has the `benchmark` 'aime'"):
        episodes.measure(classifier, traces, benchmark="aime")
