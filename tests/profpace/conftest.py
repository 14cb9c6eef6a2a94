import pytest

from pacer.main import main


@pytest.fixture
def command(capsys):
    """Run `pacer` in this process, check its exit status, and return all that it printed."""

    def run(*words, status=0):
        result = main([str(word) for word in words])
        printed = "".join(capsys.readouterr())
        assert result == status, printed
        return printed

    return run
