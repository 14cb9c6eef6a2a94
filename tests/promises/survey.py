"""What programs and stored files can rely on, seen only through the names of version 0.1.0.

Run under that release, it made the folder 0.1.0: PYTHONPATH=RELEASE/cli python survey.py FOLDER.
The tests run it under today's code, and compare. The keys in that folder guard nothing.
"""

import ast
import ctypes
import dataclasses
import enum
import hashlib
import importlib
import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

import pacer


def plain(value):
    """As JSON, with each field by its name, so that a later version may add some."""
    if dataclasses.is_dataclass(value):
        return {each.name: plain(getattr(value, each.name)) for each in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if type(value) in (list, tuple) or hasattr(value, "tolist"):
        return [plain(each) for each in (value.tolist() if hasattr(value, "tolist") else value)]
    if isinstance(value, bytes):
        return hashlib.sha256(value).hexdigest()[:16]
    return value if isinstance(value, int | float | None) else str(value)


def meaning():
    """Of the stored files, in the current folder."""
    from pacer import config, eventlog, keys, schedule
    from pacer.profpace import store

    plan, settings = store.read_plan(Path("classes"))
    return plain(
        {
            "key": keys.load(Path("client.key")),
            "server": config.load(Path("pacer.toml")),
            "client": config.load(Path("alice/pacer.toml")),
            "profiled": schedule.load(Path("profiled.toml")),
            "events": [" ".join(map(str, event)) for event in eventlog.read(Path("events.log"))],
            "classes": {"plan": vars(plan) | {"names": list(plan.names)}, "settings": settings},
        }
    )


def parameters(function):
    """Those that may be left out end in =, and those that must be named begin with *."""
    return [
        "*" * (each.kind == each.KEYWORD_ONLY)
        + each.name
        + "=" * (each.default is not each.empty or "VAR" in each.kind.name)
        for each in inspect.signature(function).parameters.values()
    ]


def _callables(name, value):
    """Each name to be found through this one, with its parameters if it has any."""
    if inspect.isfunction(value):
        yield name, parameters(value)
        return
    yield name, None
    if inspect.isclass(value) and not issubclass(value, ctypes.Structure):
        for key, member in vars(value).items():
            if key == "__init__" and inspect.isfunction(member) or not key.startswith("_"):
                yield f"{name}.{key}", parameters(member) if inspect.isfunction(member) else None


def python_names():
    top = Path(pacer.__file__).parent
    for folder, folders, files in os.walk(top, followlinks=True):
        folders[:] = sorted(set(folders) - {"_native"})
        for path in sorted(Path(folder, file) for file in files if file.endswith(".py")):
            if path.stem in ("__main__", "neural"):  # the second needs TensorFlow
                continue
            words = path.relative_to(top.parent).with_suffix("").parts
            module = importlib.import_module(".".join(words).removesuffix(".__init__"))
            names = list(getattr(module, "__all__", []))
            for node in ast.parse(path.read_text()).body:
                targets = getattr(node, "targets", [getattr(node, "target", None)])
                names += [getattr(node, "name", "_")]
                names += [
                    n.id for t in filter(None, targets) for n in ast.walk(t) if "id" in vars(n)
                ]
            public = [n for n in names if not n.startswith("_") and hasattr(module, n)]
            own = [n for n in public if type(getattr(module, n)).__name__ != "TypeVar"]
            yield module.__name__, dict(p for n in own for p in _callables(n, getattr(module, n)))


def flags():
    from pacer.main import COMMANDS, build_parser

    [commands] = build_parser(list(COMMANDS))._get_positional_actions()
    return {
        name: {
            spelling: {
                "required": action.required,
                "choices": sorted(map(str, action.choices or ())),
            }
            for action in command._actions
            for spelling in action.option_strings or [action.dest]
        }
        for name, command in commands.choices.items()
    }


def numbers():
    """Those that were compiled into programs. Other tests tie Python's copies to the headers."""
    from pacer import abi, counters, eventlog, module

    found = {}
    for name, value in (vars(abi) | vars(eventlog) | vars(module)).items():
        if name.isupper() and isinstance(value, int) and not name.endswith("_WITHIN"):
            found[name] = value
        elif isinstance(value, enum.EnumMeta):
            found |= {f"{name}.{member.name}": member.value for member in value}
        elif inspect.isclass(value) and hasattr(value, "_fields_"):
            # The others are bodies of a command, which has room for them to grow at their end.
            if name in ("Address", "Class", "Command", "Limits"):
                found[name] = ctypes.sizeof(value)
            kept = (field for field, *_ in value._fields_ if field != "reserved")
            found |= {f"{name}.{field}": getattr(value, field).offset for field in kept}
    for group in (counters.PUBLIC, counters.SECRET, counters.GUEST):
        found |= {f"counter {counter.name}": place for place, counter in enumerate(group)}
    return found


def c_symbols():
    library = Path(pacer.__file__).parent / "_native/libpacer.so"
    listed = subprocess.check_output(["nm", "-D", "--defined-only", "-j", library], text=True)
    return dict.fromkeys(listed.split(), True)


def _run(line, **options):
    subprocess.run([sys.executable, "-m", "pacer", *line.split()], check=True, **options)


def _learn():
    """Return the status of a server that has written an event log."""
    from pacer.demo import site
    from pacer.demo.instance import Instance

    def start(line):
        return Instance([*line.split(), "--key", "client.key", "--priority", 0], Path(os.devnull))

    with (
        site.serving({"/": bytes(9000)}, class_id=1) as port,
        start(
            f"serve --listen 127.0.0.1:0 --to 127.0.0.1:{port} --learn --log events.log"
        ) as server,
        start(f"connect --peer {server.status()['listen'][0]} --local 127.0.0.1:0") as client,
    ):
        connection = site.client(int(client.status()["tunnels"][0]["local"]["0"].split(":")[1]))
        for _ in range(8):
            site.fetch(connection, "/")
        return server.status()


def make():
    Path("sizes.csv").write_text(
        "name,bytes\n" + "".join(f'"é, page {n}%.html",{900 * n * n}\n' for n in range(1, 13))
    )
    _run("cluster sizes.csv --min-size 4 -o classes")
    for made in ("report.html", "nginx.conf", "apache.conf"):  # Pacer never reads these
        Path("classes", made).unlink()
    Path("pacer.toml").write_text(
        'format = 1\nlisten = "127.0.0.1:4500"\n[shape.pages]\nschedules = "classes/site.toml"\n'
        '[shape.flat]\ncover = "20mbit"\nburst = "4s"\n'
        '[service.0]\nto = "127.0.0.1:443"\nnames = ["www.example.org"]\n'
    )
    _run("invite alice --shape pages")
    with Path("client.key").open("w") as key:
        _run("genkey", stdout=key)
    status = _learn()
    _run("profile events.log --base classes/site.toml -o profiled.toml")
    found = {"meaning": meaning(), "flags": flags(), "numbers": numbers(), "symbols": c_symbols()}
    found |= {"python": dict(python_names()), "status": status}
    for name, value in found.items():
        rows = ",\n".join(f"{json.dumps(key)}: {json.dumps(each)}" for key, each in value.items())
        Path(f"{name}.json").write_text(f"{{\n{rows}\n}}\n")


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir()
    os.chdir(sys.argv[1])
    make()
