"""How each kind of model is made to think, marks its thinking, and is sampled."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator, model_validator

from confsft.errors import UserError
from confsft.records import Sampler
from confsft.settings import Settings


@dataclass(frozen=True, slots=True)
class Markers:
    start: str  # Written by the model, or by its template at the end of the prompt.
    end: str
    closing: str  # All that stands between the last thought and the reply.


@dataclass(frozen=True, slots=True)
class Family:
    name: str
    sampler: Sampler
    markers: Markers | None = None  # With none, the whole completion counts as thinking.
    switch: Mapping[str, bool | int | str] = field(default_factory=dict)  # Template arguments.
    system: str = ""  # For models whose switch is a system turn.

    @property
    def closing(self) -> str:
        """What ends the thinking early."""
        return self.markers.closing if self.markers else "\n\n"


_THINK = Markers("<think>", "</think>", "\n</think>\n\n")
_BRACKETS = Markers("[THINK]", "[/THINK]", "[/THINK]")
_GEMMA = Markers("<|channel>thought\n", "<channel|>", "<channel|>")
_HARMONY = Markers(
    "<|channel|>analysis<|message|>",
    "<|channel|>final",
    "<|end|><|start|>assistant<|channel|>final<|message|>",
)
# Harmony as it is stored by a program that drops special tokens.
_BARE_HARMONY = Markers("analysis", "assistantfinal", "assistantfinal")
_ON = {"enable_thinking": True}

FAMILIES = {
    family.name: family
    for family in (
        Family("qwen3", Sampler(0.6, 0.95, 20), _THINK, _ON),
        Family("qwen3.5", Sampler(0.6, 0.95, 20), _THINK, _ON),
        Family("r1-distill", Sampler(0.6, 0.95), _THINK),
        Family("qwq", Sampler(0.6, 0.95, 40), _THINK),
        Family("llama-nemotron", Sampler(0.6, 0.95, 20), _THINK, system="detailed thinking on"),
        Family("nemotron3", Sampler(1.0), _THINK, _ON),
        Family("gemma4", Sampler(1.0, 0.95, 64), _GEMMA, _ON),
        Family("gpt-oss", Sampler(1.0, 1.0, 40), _HARMONY, {"reasoning_effort": "medium"}),
        Family("think", Sampler(0.6, 0.95), _THINK, _ON | {"thinking": True}),
        Family("plain", Sampler(0.6, 0.95)),
    )
}


class FamilySettings(Settings):
    """A family's name, or parts that replace those of the family named or recognised."""

    name: str | None = None
    switch: dict[str, bool | int | str] = Field(default_factory=dict)
    system: str | None = None
    thinking_start: str | None = None
    thinking_end: str | None = Field(default=None, min_length=1)
    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = Field(default=None, gt=0, le=1)
    top_k: int | None = Field(default=None, ge=0)

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @field_validator("name")
    @classmethod
    def _be_known(cls, name: str | None) -> str | None:
        if name is not None and name not in FAMILIES:
            raise ValueError(f"there is no family {name!r}; choose from {', '.join(FAMILIES)}")
        return name


def recognise(folder: Path, name: str, settings: FamilySettings | None = None) -> Family:
    """The family of the checkpoint in `folder`, which the user knows as `name`."""
    settings = settings or FamilySettings()
    template = _template(folder, name)
    architecture = _read_json(folder / "config.json").get("model_type", "")
    family = FAMILIES[
        settings.name or _family_name(template, architecture, Path(name).name.lower())
    ]
    if family.name in ("think", "plain"):
        family = replace(family, sampler=_published_sampler(folder, family.sampler))
    return _overridden(family, settings)


def _family_name(template: str, architecture: str, title: str) -> str:
    # The template comes first. A fine-tune keeps it, and models of one architecture differ in it.
    tagged = "<think>" in template or "</think>" in template
    switched = "enable_thinking" in template
    opened = "<think>" in template.rpartition("add_generation_prompt")[2]

    if "<|channel|>" in template:
        return "gpt-oss"
    if "<channel|>" in template:
        return "gemma4"
    if "Assistant\uff5c>" in template and architecture in ("llama", "qwen2", "qwen3"):
        return "r1-distill"
    if "<|start_header_id|>" in template and (
        "<AVAILABLE_TOOLS>" in template
        or "detailed thinking" in template
        or re.search("nemotron.(nano|super|ultra)", title)
    ):
        return "llama-nemotron"
    if not tagged or ("instruct" in title and not (switched or opened)):
        return "plain"
    if architecture.startswith("qwen3") and (switched or opened):
        return "qwen3.5" if architecture.startswith("qwen3_5") else "qwen3"
    if architecture == "qwen2" and opened:
        return "qwq"
    if architecture == "nemotron_h" and switched:
        return "nemotron3"
    return "think"


def _template(folder: Path, name: str) -> str:
    if (file := folder / "chat_template.jinja").is_file():
        return file.read_text(encoding="utf-8")
    template = _read_json(folder / "tokenizer_config.json").get("chat_template")
    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}.get("default")
    if not template:
        raise UserError(
            f"{name} has no chat template, so it cannot be asked a question. Use its instruct or "
            "reasoning release, or put a chat_template.jinja in its folder."
        )
    return str(template)


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.is_file() else {}
    except ValueError as error:
        raise UserError(f"{file} is not valid JSON ({error}). Copy the model again.") from error


def _published_sampler(folder: Path, otherwise: Sampler) -> Sampler:
    config = _read_json(folder / "generation_config.json")
    if not config.get("temperature"):
        return otherwise
    top_k = max(config.get("top_k") or 0, 0)
    return Sampler(config["temperature"], config.get("top_p") or 1.0, top_k)


def _overridden(family: Family, settings: FamilySettings) -> Family:
    markers = family.markers
    if end := settings.thinking_end:
        markers = markers if markers and markers.end == end else Markers("", end, f"\n{end}\n\n")
    if settings.thinking_start is not None:
        if markers is None:
            raise UserError("family.thinking_start has no end. Set family.thinking_end too.")
        markers = replace(markers, start=settings.thinking_start)
    sampling = settings.model_dump(include={"temperature", "top_p", "top_k"}, exclude_none=True)
    return replace(
        family,
        sampler=replace(family.sampler, **sampling),
        markers=markers,
        switch={**family.switch, **settings.switch},
        system=family.system if settings.system is None else settings.system,
    )


def split_thinking(text: str, family: Family | None = None) -> tuple[str, str | None]:
    """The thinking and the reply, without their markers. There is no reply if thinking never ends.

    With no `family`, the first end marker of any family counts.
    """
    known = [_THINK, _BRACKETS, _GEMMA, _HARMONY, _BARE_HARMONY]
    if family is not None:
        known = [family.markers] if family.markers else []
    ended = [markers for markers in known if markers.end in text]
    if not ended:
        starts = (markers.start for markers in known if markers is not _BARE_HARMONY)
        return text.removeprefix(next(filter(text.startswith, starts), "")), None
    markers = min(ended, key=lambda markers: text.index(markers.end))
    thinking, _, reply = text.partition(markers.end)
    before, _, after = markers.closing.partition(markers.end)
    return thinking.removeprefix(markers.start).removesuffix(before), reply.removeprefix(after)
