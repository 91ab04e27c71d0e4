"""From a trajectory file to a rule with its guarantee, refusing data that cannot support one."""

from confsft.errors import UserError
from confsft.stopping.calibration import choose_rule, problems_needed
from confsft.stopping.goal import Goal
from confsft.stopping.losses import LOSSES
from confsft.stopping.performance import measure
from confsft.stopping.rule import Guarantee, Rule
from confsft.stopping.signals import signal_names
from confsft.stopping.table import Table, first_ungraded, has_answer
from confsft.trajectories import TrajectoryFile


def table_for(file: TrajectoryFile, goal: Goal) -> Table:
    """The file's table, if it has what the goal needs."""
    _require_answers(file)
    if goal.needs_golds:
        require_golds(file, ", ".join(goal.risks))
    for index, trace in enumerate(file.trajectories):
        if file.provenance and len(trace.probes) > file.provenance.max_points:
            raise UserError(
                f"{file.where(index)} has {len(trace.probes)} probes, but serving would stop at "
                f"the first line's max_points, {file.provenance.max_points}. Correct one of them."
            )
    # A server compares the live rate of changed answers with calibration's.
    verdicts = (probe.same_as_final for trace in file.trajectories for probe in trace.probes)
    servable = file.provenance is not None and None not in verdicts
    table = Table.of(file, compare_answers=goal.compares_answers or servable)
    if goal.needs_golds and table.final_right is not None and not table.final_right.any():
        raise UserError(
            f"No completion in {file.source} is marked correct, so there is no accuracy to keep. "
            "Check the golds and the grader, or use --loss changed-answer."
        )
    if goal.signal and goal.signal not in (names := signal_names(table.points)):
        raise UserError(
            f"{file.source} gives no signal {goal.signal!r}. Choose from {', '.join(names)}."
        )
    return table


def require_golds(file: TrajectoryFile, wanted: str) -> None:
    if where := first_ungraded(file):
        raise UserError(
            f"{where}: `correct` is missing from the trajectory or a probe, and {wanted} needs it "
            "here. Probe problems that have golds, or use --loss changed-answer, which needs none."
        )


def fitting_table(other: TrajectoryFile, file: TrajectoryFile, goal: Goal) -> Table:
    """The table of the problems that a signal is fitted on, if they are not those of the test."""
    ids = {trace.problem_id for trace in file.trajectories}
    questions = {trace.question for trace in file.trajectories} - {None}
    for index, trace in enumerate(other.trajectories):
        if trace.problem_id in ids or trace.question in questions:
            raise UserError(
                f"{other.where(index)}: problem {trace.problem_id!r} is in {file.source} too, and "
                "testing on what was fitted voids the guarantee. Fit on other problems."
            )
    return table_for(other, goal)


def certify(file: TrajectoryFile, table: Table, goal: Goal, fit_on: Table | None = None) -> Rule:
    rule = choose_rule(table, goal, fit_on)
    certified, needed = goal.procedure == "certified", None
    if rule.signal:
        statement = _promise(goal) if certified else _no_promise(goal)
    else:
        needed = problems_needed(table, goal) if certified else None
        statement = _nothing_passed(goal, table.problems, needed)
        # Never exiting makes every loss 0 but the model's own errors.
        certified &= "error" not in goal.risks
    guarantee = Guarantee(
        certified=certified,
        statement=statement,
        goal=goal,
        problems=table.problems,
        problems_needed=needed,
        changed_answers=None
        if table.unchanged is None
        else min(measure(rule, table).risks["changed-answer"], 1),
    )
    return rule.model_copy(
        update={"guarantee": guarantee, "provenance": file.provenance, "free_form": file.free_form}
    )


def _require_answers(file: TrajectoryFile) -> None:
    free_form = file.free_form
    early = [has_answer(probe, free_form) for trace in file.trajectories for probe in trace.probes]
    final = [bool((trace.answer or "").strip()) for trace in file.trajectories]
    if not early:
        raise UserError(
            f"{file.source} has no probes. Record it with a marker that the traces use."
        )
    for what, answered in (("full completions", final), ("probes", early)):
        if 2 * sum(answered) < len(answered):
            raise UserError(
                f"{len(answered) - sum(answered):,} of the {len(answered):,} {what} in "
                f"{file.source} have no answer, so a rule's risk would mean nothing. Raise the "
                "budget or check the cue; record a task with no short answer as free-form."
            )


def _limits(goal: Goal) -> str:
    return ", and ".join(
        f"at most {100 * risk:g}% of traces {LOSSES[name].bounds}"
        for name, risk in goal.risks.items()
    )


def _promise(goal: Goal) -> str:
    return (
        f"With probability {100 * (1 - goal.delta):g}% over the calibration problems: on new "
        f"problems drawn like them, with the same model and settings, {_limits(goal)}."
    )


def _no_promise(goal: Goal) -> str:
    return (
        f"Uncertified: the {goal.procedure} procedure is a baseline. It aims for a rule under "
        f"which {_limits(goal)}, but takes the best of many with no correction."
    )


def _nothing_passed(goal: Goal, problems: int, needed: int | None) -> str:
    outcome = (
        f"No rule that saves anything passed on {problems:,} problems, so this one never exits."
    )
    if goal.procedure != "certified":
        return f"Uncertified: the {goal.procedure} procedure is a baseline. {outcome}"
    if needed:
        return f"{outcome} About {needed:,} problems like these would do, as might a higher risk."
    return (
        f"{outcome} More problems like these are unlikely to help: cautious rules are already over "
        "the limit, or save less than their probes cost. Raise the risk or record other signals."
    )
