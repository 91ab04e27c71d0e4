import random

from confsft.analysis.episodes.windows import cut_windows

START, END = -1, -2


def test_a_shift_shortens_the_first_window_alone():
    sentences = [[START, n, n, END] for n in range(9)]
    assert [len(each.sentences) for each in cut_windows(sentences, 13)] == [4, 4, 1]
    assert [len(each.sentences) for each in cut_windows(sentences, 13, 0.4)] == [2, 4, 3]


def test_every_sentence_lies_whole_in_one_window_that_fits():
    generator = random.Random(0)
    for _ in range(200):
        words = [[n] * generator.randrange(13) for n in range(generator.randrange(20))]
        size = generator.randrange(40)
        windows = cut_windows([[START, *each, END] for each in words], size, generator.random())
        found = [each.tokens[start + 1 : end] for each in windows for start, end in each.spans]
        assert found == words
        assert all(len(each.tokens) <= size or len(each.sentences) == 1 for each in windows)
