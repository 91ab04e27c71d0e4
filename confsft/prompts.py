"""From a conversation to the token ids of its prompt. Completions never pass through a template."""

import re
from collections.abc import Sequence
from datetime import date
from pathlib import Path

import numpy as np
from jinja2 import TemplateError

from confsft import cpu_build
from confsft.errors import UserError
from confsft.families import Family
from confsft.records import Message, Tokens
from confsft.vocabulary import Vocabulary

INSTRUCTION = "Please reason step by step, and put your final answer within \\boxed{}."

# An empty box that a problem draws, as a blank to fill in, asks for nothing.
_BOX_REQUEST = re.compile(r"\\boxed(?!\{\\[hv]?phantom)")


def with_instruction(messages: Sequence[Message], instruction: str) -> tuple[Message, ...]:
    """Put `instruction` after the question, unless it or a system turn asks for the same."""
    *history, question = messages
    instruction = instruction.strip()
    asked = [turn["content"] for turn in history if turn["role"] in ("system", "developer")]
    if any(_asks_for(instruction, text) for text in (*asked, question["content"])):
        return tuple(messages)
    return (*history, {**question, "content": f"{question['content']}\n\n{instruction}"})


def _asks_for(instruction: str, text: str) -> bool:
    return instruction in text or all(map(_BOX_REQUEST.search, (instruction, text)))


class Prompter:
    """Renders conversations with a checkpoint's own template and its thinking switched on.

    Some templates write the date into the prompt; `today` fixes it.
    """

    def __init__(self, folder: Path, family: Family, today: date | None = None) -> None:
        cpu_build.mend_imports()
        import transformers

        # The file is the whole tokenizer. Choosing a class to build one would import torch too.
        whole = (folder / "tokenizer.json").exists()
        kind = transformers.PreTrainedTokenizerFast if whole else transformers.AutoTokenizer
        try:
            self._tokenizer = kind.from_pretrained(folder)
        except (OSError, ValueError) as error:
            raise UserError(
                f"The tokenizer in {folder} does not load: {error} Copy the model's tokenizer "
                "files there."
            ) from error
        self._family = family
        self._today = today
        self.vocabulary = Vocabulary(self._tokenizer.backend_tokenizer)
        # With a config but no vocabulary files, transformers builds an empty tokenizer in silence.
        if self.vocabulary.decode(self.vocabulary.encode(INSTRUCTION)) != INSTRUCTION:
            raise UserError(
                f"The tokenizer in {folder} does not give back the text that it is given. Copy "
                "the model's own tokenizer.json there."
            )

    def prompt(self, messages: Sequence[Message]) -> Tokens:
        # The template writes the BOS, so the tokenizer must not add another.
        ids = self._tokenizer.encode(self.render(messages), add_special_tokens=False, verbose=False)
        return np.array(ids, dtype=np.int32)

    def render(self, messages: Sequence[Message]) -> str:
        try:
            text = self._tokenizer.apply_chat_template(
                with_system(messages, self._family.system),
                tokenize=False,
                add_generation_prompt=True,
                strftime_now=(self._today or date.today()).strftime,
                **self._family.switch,
            )
        except TemplateError as error:
            roles = ", ".join(turn["role"] for turn in messages)
            raise UserError(
                f"The model's chat template refuses a conversation of {roles}: {error}. "
                "Change the problem's messages to suit it."
            ) from error
        return str(text)


def with_system(messages: Sequence[Message], system: str) -> list[Message]:
    first, *rest = messages
    if first["role"] != "system":
        return [{"role": "system", "content": system}, *messages] if system else [*messages]
    if system in first["content"]:
        return [*messages]
    return [{"role": "system", "content": f"{system}\n\n{first['content']}"}, *rest]
