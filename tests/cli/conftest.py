import pytest

from pacer.main import main

SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "cp1252": lambda text: ("# café\n" + text).encode("cp1252"),
    "spaced": lambda text: ("\n\n" + text.replace("\n", " \t\n\n  ")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.fixture(params=SAVED_AS)
def saved(request):
    """Turns clean text into the bytes that some editor would save."""
    return SAVED_AS[request.param]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs `pacer` in this process and in tmp_path. Returns its exit status and all it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pacer.base.log._timed", False)

    def call(*words):
        try:
            status = main(list(map(str, words)))
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return call
