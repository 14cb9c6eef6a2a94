import os
from pathlib import Path

import pytest

from pacer.main import main

DATA = Path(os.environ.get("PACER_DATA", Path(__file__).parents[3] / "shared/data"))


@pytest.fixture
def command(capsys):
    """Run `pacer` in this process, check its exit status, and return all that it printed."""

    def run(*words, status=0):
        result = main([str(word) for word in words])
        printed = "".join(capsys.readouterr())
        assert result == status, printed
        return printed

    return run


@pytest.fixture(scope="session")
def video_sizes():
    def find(name):
        path = DATA / "videos" / f"{name}.csv"
        if not path.exists():
            pytest.skip(f"{path} is absent; set PACER_DATA")
        return path

    return find
