"""The classifier and its commands, on a tiny random encoder and a corpus made from templates."""

import json
import random
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import BertConfig, BertModel, BertTokenizer, PreTrainedTokenizerFast

from confsft.analysis.episodes.corpus import CATEGORIES, hold_out, read_corpus
from confsft.errors import UserError
from jobs import episodes
from jobs.cli import main
from trainers.episode_classifier import EpisodeClassifier, Training

FILLER = ["the", "sum", "of", "x", "is", "odd"]
QUICK = {"members": 2, "epochs": 5, "learning_rate": 3e-3}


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
    dropout = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    model = BertModel(BertConfig(vocab_size=len(words), num_hidden_layers=1, **sizes, **dropout))
    torch.nn.init.normal_(model.get_input_embeddings().weight)  # So that a few steps can teach it.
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
    episodes.train(corpus, folder, Training(encoder=encoder, **QUICK))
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


def test_members_learn_differently_and_batching_changes_no_score(classifier):
    first, second = EpisodeClassifier.load(classifier).encoders
    trace = [sentence(name, 7 - n) for n, name in enumerate(CATEGORIES)]
    traces = [trace, trace[:3], trace]
    scores = first.scores(traces, 30)
    assert scores.argmax(1).tolist() == [*range(8), *range(3), *range(8)]
    apart = np.vstack([first.scores([each], 30) for each in traces])
    np.testing.assert_allclose(scores, apart, atol=1e-5)
    assert not np.allclose(scores, second.scores(traces, 30), atol=1e-3)


def test_the_encoder_reads_a_sentence_with_its_window_and_nothing_else(classifier):
    encoder = EpisodeClassifier.load(classifier).encoders[0]

    def first_scores(*names):
        return encoder.scores([[sentence(name) for name in names]], window_tokens=9)[0]

    scores = first_scores("Read", "Plan", "Plan")
    np.testing.assert_allclose(first_scores("Read", "Plan", "Verify"), scores, atol=1e-5)
    assert not np.allclose(first_scores("Read", "Verify", "Plan"), scores, atol=1e-4)


def test_a_version_1_folder_labels_each_sentence_alone_as_it_did(classifier, tmp_path):
    folder = shutil.copytree(classifier, tmp_path / "old", ignore=shutil.ignore_patterns("*-2"))
    manifest = {"format_version": 1, "categories": CATEGORIES}
    (folder / "classifier.json").write_text(json.dumps(manifest))
    old = EpisodeClassifier.load(folder)
    generator = random.Random(0)
    trace = [" ".join(generator.choices([*CATEGORIES, *FILLER], k=4)) for _ in range(60)]

    encoder, head = old.encoders[0], load_file(folder / "encoder" / "head.safetensors")
    tokens = encoder.tokenizer(trace, return_tensors="pt").to(encoder.body.device)
    with torch.inference_mode():
        states = encoder.body(**tokens)[0].cpu()
        logits = torch.cat([states[:, 1], states.mean(1)], 1) @ head["weight"].T + head["bias"]
    scores = logits.log_softmax(1).numpy()
    np.testing.assert_allclose(
        encoder.scores([trace], old.reading.window_tokens), scores, atol=1e-5
    )
    alone = (scores + old.words.scores(trace)) / 2
    expected = (alone + old.context.scores(alone) / 2).argmax(1)
    assert old.label([trace]) == [[CATEGORIES[best] for best in expected]]


def test_the_folder_holds_what_the_training_traces_alone_teach(classifier, corpus, encoder):
    taught, _ = hold_out(read_corpus(corpus), 0.15, 0)
    training = Training(encoder=encoder, **QUICK)
    fresh = EpisodeClassifier.fit(taught, training, lambda done, total: None)
    loaded = EpisodeClassifier.load(classifier)
    sentences = ["Plan the sum.", "Verify Read", "unknown " * 600]
    for saved, trained in zip(loaded.encoders, fresh.encoders, strict=True):
        scores = trained.scores([sentences], 256)
        np.testing.assert_allclose(saved.scores([sentences], 256), scores, atol=1e-6)
    assert loaded.reading == fresh.reading
    np.testing.assert_array_equal(loaded.words.scores(sentences), fresh.words.scores(sentences))
    np.testing.assert_array_equal(loaded.context.scores(scores), fresh.context.scores(scores))


def test_neighbours_settle_a_sentence_that_words_cannot(tmp_path, encoder):
    generator = random.Random(0)
    rows = []
    for trace in range(10):
        for label in generator.choices(CATEGORIES[:7], k=30):
            rows.append({"trace": trace, "sentence": sentence(label), "label": label})
            if label in ("Implement", "Verify"):
                rows += [{"trace": trace, "sentence": "x is odd.", "label": label}]
                rows += [rows[-2]]
    corpus = write_lines(tmp_path / "seven.jsonl", rows)
    episodes.train(corpus, tmp_path / "out", Training(encoder=encoder, members=1, epochs=1))
    loaded = EpisodeClassifier.load(tmp_path / "out")
    traces = [[sentence(name), "x is odd.", sentence(name)] for name in ("Implement", "Verify")]
    assert loaded.categories == CATEGORIES[:7]
    assert loaded.label([traces[0], [], traces[1]]) == [["Implement"] * 3, [], ["Verify"] * 3]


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
    options = ["--encoder", encoder, "--members", 1, "--epochs", 1, "--held-out", 0.25, "--json"]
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


def test_an_encoder_too_short_for_a_window_is_refused(corpus, encoder, tmp_path):
    short = shutil.copytree(encoder, tmp_path / "short")
    BertModel(BertConfig.from_pretrained(short, max_position_embeddings=128)).save_pretrained(short)
    with pytest.raises(UserError, match="cannot read 256 tokens"):
        episodes.train(corpus, tmp_path / "out", Training(encoder=str(short), members=1))


def test_a_newer_or_broken_classifier_is_refused(classifier, tmp_path):
    copy = shutil.copytree(classifier, tmp_path / "copy")
    (copy / "linear.safetensors").write_bytes(b"cut")
    with pytest.raises(UserError, match="does not hold a whole episode classifier"):
        EpisodeClassifier.load(copy)
    (copy / "classifier.json").write_text('{"format_version": 3}')
    with pytest.raises(UserError, match="format version 3"):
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
