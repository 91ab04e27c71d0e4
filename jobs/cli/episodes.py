"""`confsft episodes`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

app = typer.Typer(
    help="Label what each sentence of the thinking does, and measure each kind's share.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

Classifier = Annotated[str, typer.Argument(help="The --out folder of `confsft episodes train`.")]
Corpus = Annotated[str, typer.Argument(help="Labelled sentences: a file, or a folder of files.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.command()
def train(
    corpus: Corpus,
    out: Annotated[str, typer.Option(metavar="DIR", help="A new folder for the classifier.")],
    encoder: Annotated[
        str | None, typer.Option(metavar="MODEL", help="By default, SmolLM2-1.7B-Instruct.")
    ] = None,
    held_out: Annotated[
        float | None, typer.Option(help="The share of traces to score on. By default, 0.15.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Of the split.")] = None,
    as_json: AsJson = False,
) -> None:
    """Train a classifier, and score it on held-out traces."""
    from pydantic import ValidationError

    from confsft.analysis.episodes.tables import agreement_table
    from confsft.trajectories import first_fault
    from jobs import episodes
    from trainers.episode_classifier import Training

    options = {"encoder": encoder, "held_out": held_out, "seed": seed}
    try:
        training = Training.model_validate({k: v for k, v in options.items() if v is not None})
    except ValidationError as error:
        raise typer.BadParameter(first_fault(error)) from None
    result = episodes.train(corpus, out, training)
    if as_json:
        print(json.dumps(result and asdict(result)))
    elif result:
        print(agreement_table(result))
    typer.echo(f"The classifier is in {out}.", err=True)


@app.command()
def score(classifier: Classifier, corpus: Corpus, as_json: AsJson = False) -> None:
    """Score a classifier on a corpus that it was not trained on."""
    from confsft.analysis.episodes.tables import agreement_table
    from jobs import episodes

    result = episodes.score(classifier, corpus)
    print(json.dumps(asdict(result)) if as_json else agreement_table(result))


@app.command()
def shares(
    classifier: Classifier,
    base: Annotated[
        str, typer.Argument(help="Completions with `text`, or the folder of a `confsft eval`.")
    ],
    other: Annotated[str | None, typer.Argument(help="A second set, to compare.")] = None,
    tokenizer: Annotated[
        str | None,
        typer.Option(metavar="MODEL", help="Count this model's tokens, not the encoder's."),
    ] = None,
    benchmark: Annotated[
        str | None, typer.Option(metavar="NAME", help="Keep one benchmark of an evaluation.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="Keep each set's first so many traces.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Give each episode's share of the thinking tokens, and its change between two sets."""
    from confsft.analysis.episodes.tables import shares_table
    from jobs import episodes

    found = episodes.measure(
        classifier, base, other, tokenizer=tokenizer, benchmark=benchmark, limit=limit
    )
    print(
        json.dumps(asdict(found)) if as_json else shares_table(found.base, found.other, found.shift)
    )
