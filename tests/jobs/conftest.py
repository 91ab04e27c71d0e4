import pytest

from jobs.check import check
from jobs.recipe_files import load_recipe
from tests import runs


@pytest.fixture
def checked(reasoner, tmp_path):
    def with_overrides(*overrides):
        name, *settings = runs.small(reasoner, tmp_path / "run", *overrides)
        return check(load_recipe(name, settings))

    return with_overrides
