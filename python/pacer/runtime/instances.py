"""How `pacer status` and `pacer reload` reach a user's daemons: a socket each.

A request is one line of JSON, and so is its answer. The folder is private, as answers are secret.
"""

import json
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..base.errors import EXIT_FAILED, PacerError
from ..base.log import say

FORMAT = 1
ANSWER_WITHIN = 120  # seconds: a tenant may have a million classes, or thousands of tunnels
SERVICE_FOLDER = Path("/run/pacer")  # pacer@.service makes it, for its user


@contextmanager
def _folder() -> Iterator[Path]:
    """Yield a path that is short enough for a socket, however long the folder's own is."""
    uid, runtime = os.geteuid(), os.environ.get("XDG_RUNTIME_DIR", "")
    if named := os.environ.get("PACER_RUNTIME_DIR"):
        path = Path(named)
    elif SERVICE_FOLDER.is_dir() and SERVICE_FOLDER.stat().st_uid == uid:
        path = SERVICE_FOLDER
    elif uid == 0 and os.access("/run", os.W_OK):
        path = Path("/run/pacer-0")
    elif ours := [each for each in Path("/run").glob("pacer-*") if each.lstat().st_uid == uid]:
        path = min(ours)  # that of a part's service, which has a user of its own
    elif os.access(runtime, os.W_OK):
        path = Path(runtime, "pacer")
    else:
        path = Path(f"/tmp/pacer-{uid}")
    cure = "set PACER_RUNTIME_DIR to a folder that only you can write"
    try:
        path.mkdir(0o700, parents=True, exist_ok=True)
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except OSError as error:
        raise PacerError(f"{path}: {error.strerror}; {cure}") from None
    try:
        found = os.fstat(fd)
        if found.st_uid != uid or found.st_mode & 0o022:
            raise PacerError(f"{path}: others can write there; {cure}")
        yield Path(f"/proc/self/fd/{fd}")
    finally:
        os.close(fd)


@contextmanager
def listening() -> Iterator[socket.socket]:
    with _folder() as folder, socket.socket(socket.AF_UNIX) as listener:
        path, draft = folder / f"{os.getpid()}.sock", folder / f"{os.getpid()}.new"
        draft.unlink(missing_ok=True)
        listener.bind(str(draft))
        draft.chmod(0o600)
        listener.listen()
        # Under its real name, a socket that refuses a connection is a dead process's.
        draft.replace(path)
        try:
            yield listener
        finally:
            path.unlink(missing_ok=True)


def _failure(error: Exception) -> dict[str, Any]:
    if isinstance(error, PacerError):
        return {"error": str(error), "status": error.status}
    return {"error": f"an unforeseen {error!r:.200}; please report it", "status": EXIT_FAILED}


def reloaded(reload: Callable[[], str]) -> dict[str, Any]:
    """Log and return the outcome. Whatever the files hold, the daemon runs on."""
    try:
        summary = reload()
    except Exception as error:
        say(f"not reloaded: {_failure(error)['error']}")
        return _failure(error)
    say(f"reloaded ({summary})")
    return {"summary": summary}


def answer(listener: socket.socket, handlers: dict[str, Callable[[], dict[str, Any]]]) -> None:
    with suppress(OSError), listener.accept()[0] as connection:
        connection.settimeout(2)
        with connection.makefile("rb") as reader:
            line = reader.readline(4096)
        try:
            handler = handlers[json.loads(line)["request"]]
        except (LookupError, TypeError, ValueError):
            reply: dict[str, Any] = {"error": "an unknown request; restart it", "status": 1}
        else:
            try:
                reply = handler()
            except Exception as error:
                reply = _failure(error)
        connection.sendall(json.dumps({"format": FORMAT} | reply).encode() + b"\n")


def running() -> list[int]:
    with _folder() as folder:
        return sorted(int(path.stem) for path in folder.glob("*.sock") if path.stem.isdecimal())


def ask(pid: int, request: str) -> dict[str, Any] | None:
    """Return None if no such tenant runs. A failure's answer has "error" and "status"."""
    with _folder() as folder, socket.socket(socket.AF_UNIX) as connection:
        path = folder / f"{pid}.sock"
        connection.settimeout(ANSWER_WITHIN)
        try:
            connection.connect(str(path))
            connection.sendall(json.dumps({"format": FORMAT, "request": request}).encode() + b"\n")
            with connection.makefile("rb") as reader:
                return dict(json.loads(reader.readline()))
        except ConnectionRefusedError:
            path.unlink(missing_ok=True)
        except (FileNotFoundError, ConnectionError, ValueError):
            pass  # it is stopping
        except OSError:
            return {"error": "it does not answer; is it suspended?", "status": 1}
    return None


def ask_all(pids: list[int], request: str) -> dict[int, dict[str, Any]]:
    """Ask those that are named, or else all."""
    answers = {pid: ask(pid, request) for pid in pids or running()}
    if pids and (missing := [pid for pid in pids if answers[pid] is None]):
        raise PacerError(f"process {missing[0]} is no tunnel of yours; `pacer status` lists them")
    return {pid: reply for pid, reply in answers.items() if reply is not None}


NONE_RUNNING = "no tunnel is running as this user; start one with `pacer serve`, `connect` or `up`"
