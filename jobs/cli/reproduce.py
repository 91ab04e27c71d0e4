from typing import Annotated

import typer

from jobs.cli.eval import Overrides


def command(
    recipe: Annotated[str, typer.Argument(help="A YAML file or a bundled name.")],
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the tables as JSON.")] = False,
) -> None:
    """Train, evaluate and compare, beside the published table."""
    import json

    from jobs.reproduce import as_record, reproduce

    reproduced = reproduce(recipe, overrides or [])
    print(json.dumps(as_record(reproduced), indent=2) if as_json else reproduced)
