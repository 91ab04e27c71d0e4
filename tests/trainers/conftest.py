from functools import cache

import pytest
import torch

from tests.tiny_models import tiny_model
from tests.trainers.examples import DEVICE


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny model, by name. Tests must not change it."""
    return cache(lambda name: tiny_model(name, tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def device():
    return DEVICE


@pytest.fixture
def uncompiled():
    """Compiling a tiny model would take most of a test's time."""
    with torch.compiler.set_stance("force_eager"):
        yield


@pytest.fixture
def one_thread():
    """With tensors this small, threads mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
