import os

import pytest
from hypothesis import settings

from pacer.border.bare import Bare
from pacer.lab.campus import Campus

settings.register_profile("border", derandomize=True, database=None, deadline=None)
settings.load_profile("border")


@pytest.fixture(autouse=True)
def _root():
    if os.geteuid():
        pytest.skip("BPF programs need root")


@pytest.fixture
def bare():
    with Bare() as loaded:
        yield loaded


@pytest.fixture
def campus():
    with Campus() as made:
        yield made
