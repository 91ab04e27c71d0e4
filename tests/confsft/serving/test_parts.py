import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from confsft.families import FAMILIES
from confsft.serving.parts import Parts

WORDS = st.text("ab <|/>\n", max_size=60)


def divided(family, prompt, text, size):
    parts = Parts(FAMILIES[family].markers, prompt)
    fed = [parts.feed(text[start : start + size]) for start in range(0, len(text), size)]
    return tuple(map("".join, zip(*fed, parts.feed("", last=True), strict=True)))


@pytest.mark.parametrize("family", ["qwen3", "gemma4", "gpt-oss"])
@settings(derandomize=True, max_examples=40)
@given(WORDS, WORDS, st.integers(1, 9), st.booleans())
def test_no_marker_reaches_either_part_however_the_text_arrives(
    family, thinking, reply, size, opened
):
    markers = FAMILIES[family].markers
    prompt, start = (markers.start, "") if opened else ("assistant\n", markers.start)
    text = start + thinking + markers.closing + reply
    assert divided(family, prompt, text, size) == (thinking, reply)
    assert divided(family, prompt, start + thinking, size) == (thinking, "")


@pytest.mark.parametrize("family", ["plain", "gemma4"])
def test_a_reply_with_no_thinking_is_content(family):
    assert divided(family, "model\n", "It is 4.", 2) == ("", "It is 4.")
