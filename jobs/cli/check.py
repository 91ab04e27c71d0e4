from typing import Annotated

import typer

from jobs.cli.train import RecipeArguments


def command(
    arguments: RecipeArguments = None,
    reproduce: Annotated[
        bool, typer.Option("--reproduce", help="Check all that `confsft reproduce` needs.")
    ] = False,
) -> None:
    """Validate a recipe and print its plan, without loading weights."""
    from pathlib import Path

    from jobs.recipe_files import load_recipe, split_arguments

    name, overrides = split_arguments(arguments or [])
    if reproduce:
        from jobs.reproduction_plan import plan_reproduction

        print(*plan_reproduction(name, overrides).lines(), sep="\n")
        return
    recipe = load_recipe(name, overrides)

    from jobs.check import check

    checked = check(recipe, name=Path(name).stem)
    print(*checked.lines(), sep="\n")
    print(f"\nThe first prompt:\n{checked.prompt}")
    if recipe.trains_labels:
        print(f"\nAn example, with loss on 72% alone:\n{checked.example}")
