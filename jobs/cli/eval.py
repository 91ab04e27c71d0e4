from typing import Annotated

import typer

Model = Annotated[str, typer.Argument(help="A model or an adapter: a folder, a URI or a Hub name.")]
Overrides = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[KEY=VALUE ...]", help="Settings, such as samples=4.", show_default=False
    ),
]
RuleOption = Annotated[
    str | None,
    typer.Option(
        "--rule", metavar="RULE", help="Stop early by a rule file, or `deer[:THRESHOLD]`."
    ),
]
SOURCE_HELP = (
    "A benchmark such as aime2025, a file, or a mapping such as '{path: gsm8k, limit: 50}'."
)


def command(
    model: Model,
    problems: Annotated[
        list[str], typer.Option(metavar="SOURCE", help=f"{SOURCE_HELP} Repeatable.")
    ],
    out: Annotated[str, typer.Option(metavar="DIR", help="A folder or a URI.")],
    overrides: Overrides = None,
    rule: RuleOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the scores as JSON.")] = False,
) -> None:
    """Sample a model on benchmarks, and grade it."""
    from confsft.sampling_settings import EvalSettings
    from jobs.recipe_files import problem_source, validated

    settings = validated(EvalSettings, {}, overrides or [])
    sources = [problem_source(source) for source in problems]

    from confsft.evaluation import scores_table
    from jobs.evaluate import evaluate

    evaluation = evaluate(model, sources, out, settings, rule)
    print(evaluation.model_dump_json(indent=2) if as_json else scores_table(evaluation))
