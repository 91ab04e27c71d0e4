"""The regression and its kernel, judged by scikit-learn on features that are laid out in full."""

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler

from confsft.analysis.episodes.likeness import NEXT, PREVIOUS, WORDS, Landmarks, Window, terms
from confsft.analysis.episodes.regression import BALANCE, RIDGE, Regression


def examples(seed, sizes):
    random, found = np.random.default_rng(seed), []
    spreads = random.uniform(1, 50, 30) * (np.arange(30) != 7)  # One state never changes.
    for size in sizes:
        states = random.normal(size=(size, 30))
        sentences = [" ".join(random.choice(["so", "x", "=", "Wait", "12"], 4)) for _ in states]
        window = Window(sentences, (states * spreads + 9).astype(np.float32))
        found.append((window, states[:, :3].argmax(1).tolist()))
    return found


def laid_out(examples, landmarks):
    scaling = make_pipeline(StandardScaler(), Normalizer())
    scaling.fit(np.vstack([window.states for window, _ in landmarks]))
    words = TfidfVectorizer(analyzer=terms, min_df=2, sublinear_tf=True)
    words.fit([sentence for window, _ in landmarks for sentence in window.sentences])
    rows = []
    for window, _ in examples:
        states, counts = scaling.transform(window.states), words.transform(window.sentences)
        alone = np.hstack([(1 - WORDS) ** 0.5 * states, WORDS**0.5 * counts.toarray()])
        padded = np.pad(alone, ((1, 1), (0, 0)), "edge")
        rows.append(np.hstack([PREVIOUS**0.5 * padded[:-2], alone, NEXT**0.5 * padded[2:]]))
    return np.vstack(rows) / (1 + PREVIOUS + NEXT) ** 0.5


def targets(examples):
    ones = np.eye(3)[np.concatenate([labels for _, labels in examples])]
    return ones / ones.sum(0) ** BALANCE


def scores(regression, examples):
    return np.vstack([regression.scores(window) for window, _ in examples])


@pytest.mark.parametrize("seed", range(3))
def test_a_small_corpus_gets_exact_kernel_ridge_regression(seed):
    *taught, unseen = examples(seed, [30, 1, 2, 50, 20])
    taught.append(taught[0])
    exact = KernelRidge(alpha=RIDGE, kernel="rbf", gamma=0.5)
    exact.fit(laid_out(taught, taught), targets(taught))
    expected = exact.predict(laid_out([unseen, *taught], taught))
    found = scores(Regression.fit(taught, 3), [unseen, *taught])
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_large_one_teaches_through_its_first_sentences():
    taught = examples(0, [25, 20, 100, 1, 150])
    rows = laid_out(taught, taught[:2])
    mapped = Nystroem(gamma=0.5, n_components=45).fit(rows[:45]).transform(rows)
    expected = Ridge(RIDGE, fit_intercept=False).fit(mapped, targets(taught)).predict(mapped)
    regression = Regression.fit(iter(taught), 3, size=40)
    assert len(regression.weights) == 45
    np.testing.assert_allclose(scores(regression, taught), expected, atol=1e-3)


def test_sentences_that_differ_only_in_numbers_and_case_are_the_same_in_words():
    window = Window(["So x = 12.", "so X = 7.", "Wait, no."], np.ones((3, 4), np.float32))
    apart = [Window([each], window.states[:1]) for each in window.sentences]
    same, other = Landmarks(apart).likeness(apart[:1])[0, 1:]
    assert same == pytest.approx(np.exp(WORDS - 1))
    assert other < same
