"""Whether a chat request is of the kind that a rule was calibrated on."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

from confsft.prompts import with_instruction, with_system
from confsft.records import Message
from confsft.trajectories import Provenance

# These change nothing that the model writes.
_HARMLESS = {
    *("model", "messages", "seed", "stream", "stream_options", "include_reasoning", "user"),
    *("parallel_tool_calls", "request_id", "session_id", "tool_choice"),
}
# Values at which a field does nothing, besides the API's default.
_IDLE = {
    **dict.fromkeys(("presence_penalty", "frequency_penalty", "min_p"), 0),
    **{name: [] for name in ("tools", "bad_words")},
    "repetition_penalty": 1,
    "logit_bias": {},
    "response_format": {"type": "text"},
}
_BUDGETS = ("max_tokens", "max_completion_tokens")
_ROLES = ("system", "developer", "user", "assistant")


def departures(changed: Mapping[str, Any], terms: Provenance) -> Iterator[str]:
    """Why the rule does not hold. `changed` has the fields that are not at the API's default."""
    wanted = asdict(terms.sampler) | dict.fromkeys(_BUDGETS, terms.budget) | terms.switch
    given = {name: value for name, value in changed.items() if name not in _HARMLESS}
    if given.get("top_k") == -1:
        given["top_k"] = 0
    switch = given.pop("chat_template_kwargs", {})
    for name, value in (given | switch).items():
        if name in wanted:
            if value != wanted[name]:
                yield f"{name} is {value!r:.40}, and the rule holds for {wanted[name]!r}"
        elif name in switch or value != _IDLE.get(name):
            yield f"the rule was calibrated without {name:.40}"

    messages = plain_messages(changed["messages"])
    if messages is None:
        yield "the rule holds for text that ends with the user's turn, and no tools"
        return
    if with_instruction(messages, terms.instruction) != tuple(messages):
        yield f"the messages lack the rule's instruction: {terms.instruction}"
    if with_system(messages, terms.system) != messages:
        yield f"the messages lack the rule's system turn: {terms.system}"


def plain_messages(messages: list[dict[str, Any]]) -> list[Message] | None:
    """The conversation with each content as one text, joined as vLLM joins it, if it can be."""
    plain: list[Any] = []
    for message in messages:
        content = message.get("content")
        if isinstance(content, list) and all(map(_is_text, content)):
            content = "\n".join(part["text"] for part in content)
        if message["role"] not in _ROLES or message.get("tool_calls") or type(content) is not str:
            return None
        plain.append(message | {"content": content})
    return plain if plain and plain[-1]["role"] == "user" else None


def _is_text(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and type(part.get("text")) is str
