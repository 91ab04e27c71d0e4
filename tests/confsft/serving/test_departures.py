import pytest

from confsft.records import Sampler
from confsft.serving.departures import departures
from confsft.trajectories import Provenance

TERMS = Provenance(
    **dict.fromkeys(("model", "weights", "marker", "cue", "grader"), ""),
    precision="float32",
    sampler=Sampler(0.6, 0.95),
    budget=100,
    max_points=4,
    instruction="Be brief.",
    system="think",
    switch={"enable_thinking": True},
)
SYSTEM, USER = {"role": "system", "content": "think"}, {"role": "user", "content": "Hi. Be brief."}


def reasons(**fields):
    return list(departures({"messages": [SYSTEM, USER]} | fields, TERMS))


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"temperature": 0.6, "top_p": 0.95, "top_k": -1, "max_tokens": 100, "seed": 3},
        {"presence_penalty": 0, "tools": [], "repetition_penalty": 1.0, "stream": True},
        {"chat_template_kwargs": {"enable_thinking": True}, "response_format": {"type": "text"}},
        {"messages": [SYSTEM, USER | {"content": [{"type": "text", "text": "Be brief."}]}]},
    ],
)
def test_restating_the_rules_terms_is_no_departure(fields):
    assert reasons(**fields) == []


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"temperature": 0}, "temperature is 0"),
        ({"max_completion_tokens": 99}, "holds for 100"),
        ({"tools": [{"type": "function"}]}, "without tools"),
        ({"n": 2}, "without n"),
        ({"thinking_token_budget": 0}, "without thinking_token_budget"),
        ({"add_generation_prompt": False}, "without add_generation_prompt"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "enable_thinking is False"),
        ({"chat_template_kwargs": {"budget": 0}}, "without budget"),
        ({"messages": [USER]}, "system turn"),
        ({"messages": [SYSTEM, USER | {"content": "Hi."}]}, "instruction"),
        ({"messages": [SYSTEM, {"role": "tool", "content": "3"}, USER]}, "no tools"),
        ({"messages": [SYSTEM, USER | {"content": [{"type": "image_url"}]}]}, "for text"),
    ],
)
def test_a_departure_is_named(fields, cause):
    (reason,) = reasons(**fields)
    assert cause in reason
