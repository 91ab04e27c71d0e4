"""Running a model on the terms that a rule was calibrated for, or refusing to."""

from dataclasses import asdict
from typing import TypeVar

from confsft.errors import UserError
from confsft.grading import GRADERS
from confsft.observer import Observer, probing
from confsft.sampling_settings import CODE_GRADERS, ModelSettings
from confsft.serving.exits import EarlyExit
from confsft.stopping.rule import Rule
from confsft.trajectories import Provenance
from jobs.recipe_files import merged
from jobs.sampling import Subject

_Settings = TypeVar("_Settings", bound=ModelSettings)
_EVERY_POINT = 2**31 - 1
_NOT_THE_MODELS = {"format_version", "model", "grader", "signals", "free_form", "reply_tokens"}
# vLLM's options that change what a model writes, or the log-probabilities that it reports.
_CHANGES_THE_MODEL = {
    *("model", "tokenizer", "dtype", "quantization", "kv_cache_dtype", "hf_overrides"),
    *("logprobs_mode", "override_generation_config"),
}


def with_defaults(settings: _Settings, rule: Rule | None) -> _Settings:
    """What the user has not set is the rule's."""
    if rule is None and (unused := {"points", "probe"} & settings.model_fields_set):
        raise UserError(f"{min(unused)} has no effect without a rule. Add --rule, or leave it out.")
    if rule is None or (terms := rule.provenance) is None:
        return settings
    points, probe = probing(terms)
    family = terms.model_dump(include={"switch", "system", "thinking_end"})
    own = {
        "precision": terms.precision,
        "family": family | {"name": terms.family} | asdict(terms.sampler),
        "instruction": terms.instruction,
        "max_tokens": terms.budget,
        "points": points.model_dump(),
        "probe": probe.model_dump(),
    }
    return settings.model_validate(merged(own, settings.model_dump(exclude_unset=True)))


def terms_of(rule: Rule, subject: Subject, here: Provenance) -> Provenance:
    """The rule's terms, if `here` meets them. DEER has none, and takes those of `here`."""
    if "hidden_score" in rule.reads:
        raise UserError(
            "The rule reads `hidden_score`, which comes from a probe that is not in its file. "
            "Record trajectories with signals=[hidden], and calibrate on those."
        )
    if (terms := rule.provenance) is None:
        if rule.guarantee:
            raise UserError(
                "The rule does not say which model and settings it holds for, so it can only be "
                "replayed. Calibrate on trajectories from `confsft probe`."
            )
        limited = "limit" in subject.settings.points.model_fields_set
        return here if limited else here.model_copy(update={"max_points": _EVERY_POINT})
    if terms.weights != here.weights:
        raise UserError(
            f"The rule is for the weights of {terms.model} ({terms.weights}), and {here.model} has "
            f"others ({here.weights}). Probe and calibrate this model."
        )
    theirs = terms.model_dump(exclude=_NOT_THE_MODELS | ({"family"} if not terms.family else set()))
    for name, value in theirs.items():
        if value != (ours := here.model_dump()[name]):
            raise UserError(
                f"The rule holds for {name} {value!r}, not {ours!r}. Leave that setting out, or "
                "probe and calibrate with it."
            )
    if changes := _CHANGES_THE_MODEL.intersection(subject.settings.workers.vllm):
        raise UserError(f"workers.vllm.{min(changes)} would void the rule. Leave it out.")
    _check_graders(terms, here.grader)
    return terms


def early_exit(rule: Rule, terms: Provenance, subject: Subject, context: int) -> EarlyExit:
    vocabulary, family = subject.card.prompter.vocabulary, subject.card.family
    return EarlyExit(rule, terms, Observer.of(terms, rule.reads, vocabulary, family, context))


def _check_graders(terms: Provenance, grader: str) -> None:
    # A data file must not be able to make us import the module that it names.
    if terms.grader not in (*GRADERS, grader):
        raise UserError(
            f"The rule compares answers with your own code. Pass grader={terms.grader}."
        )
    if (terms.grader in CODE_GRADERS) != (grader in CODE_GRADERS) and not terms.free_form:
        raise UserError(
            f"The rule's trial answers are for the grader {terms.grader}, and these problems are "
            f"for {grader}. Calibrate a rule on problems of their kind."
        )
