"""Keeps the module names of version 0.1.0 importable. Nothing in Pacer itself uses them."""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

# Each old name, and the modules that hold its contents now.
MOVED = {
    "address": ["base.address"],
    "backend": ["runtime.daemons", "runtime.engine"],
    "control": ["runtime.control"],
    "counters": ["abi.counters"],
    "demo.instance": ["lab.instance"],
    "demo.relay": ["lab.relay"],
    "directory": ["runtime.directory"],
    "errors": ["base.errors"],
    "eventlog": ["abi.eventlog"],
    "instances": ["runtime.instances"],
    "keys": ["config.keys"],
    "limits": ["runtime.limits"],
    "log": ["base.log"],
    "meter": ["runtime.meter"],
    "metrics": ["runtime.metrics"],
    "module": ["runtime.module"],
    "monitor": ["runtime.advice", "runtime.reading", "runtime.monitor"],
    "proxy": ["runtime.proxy"],
    "schedule": ["config.schedule"],
    "settings": ["config.settings"],
    "shape": ["config.shape"],
    "sources": ["runtime.sources"],
    "supervisor": ["runtime.supervisor"],
    "tenant": ["runtime.tenant"],
    "textfile": ["base.textfile", "base.tomlfile"],
    "units": ["base.units"],
    "xen": ["runtime.xen"],
}
# In those that were split: each old name of a thing, and its name now.
RENAMED = {"backend": {"Backend": "Attachment"}}


class _Importer:
    """A module that moved whole is the same object under both names. A split one is a union."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        package, _, old = name.partition(".")
        if package == __package__ and old in MOVED:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, alias: ModuleType) -> None:
        old = alias.__name__.partition(".")[2]
        modules = [importlib.import_module(f".{name}", __package__) for name in MOVED[old]]
        if len(modules) == 1:
            sys.modules[alias.__name__] = modules[0]
            return
        for module in modules:
            vars(alias).update({k: v for k, v in vars(module).items() if not k.startswith("__")})
        vars(alias).update({was: vars(alias)[now] for was, now in RENAMED.get(old, {}).items()})


def install() -> None:
    sys.meta_path.append(_Importer())
