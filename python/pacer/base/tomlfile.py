"""Reads TOML as people type it. Errors name the file, the line and the cure.

Files are written with tomlkit, and read with tomllib, which is many times faster.
"""

import difflib
import gc
import re
import tomllib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from .errors import InputError, NotYet
from .textfile import read_text
from .units import whole

T = TypeVar("T")

# tomllib takes a kilobyte for each table, and memory in the square of a key's depth.
MAX_DEPTH = 16
MAX_TABLES = 1 << 18
MAX_MESSAGE = 400  # characters
# Strings and comments. One that is never closed matches too, which keeps a search linear.
_QUOTED = (
    r'"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.)*+"?'
    r"|'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?|#.*"
)


def quote(text: str) -> str:
    """As a TOML string."""
    import tomlkit  # slow to import in a small VM, and most commands write nothing

    return tomlkit.string(text).as_string()


def read_toml(path: Path, max_tables: int = MAX_TABLES) -> "Table":
    return parse_toml(read_text(path), path, max_tables)


def _check_size(text: str, path: Path, max_tables: int) -> None:
    bare = re.sub(_QUOTED, lambda match: "\n" * match[0].count("\n"), text)
    if deep := re.search(rf"(?:\.[^.=,\n]*+){{{MAX_DEPTH}}}", bare):
        line = bare.count("\n", 0, deep.start()) + 1
        raise InputError(f"{path}:{line}: a key has over {MAX_DEPTH} dotted parts; shorten it")
    if sum(map(bare.count, "[{.")) > max_tables:
        raise InputError(
            f"{path}: past the limit of {max_tables:,} tables, lists and dots in keys; "
            "is it the right file?"
        )


def _loads(text: str) -> dict[str, Any]:
    """The collector would take a third of the time, and there is nothing for it to find."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return tomllib.loads(text)
    finally:
        if collecting:
            gc.enable()


def _unpasted(text: str) -> str:
    """Without what copying from a page adds: a code fence, and odd spaces outside strings."""
    text = re.sub(r"(?m)^ *```\w* *$", "", text)
    strings_or_space = rf"({_QUOTED})|[\xa0\u2009\u200b\u202f\u3000]"
    return re.sub(strings_or_space, lambda match: match[1] or " ", text)


def parse_toml(text: str, path: Path, max_tables: int = MAX_TABLES) -> "Table":
    _check_size(text, path, max_tables)
    with suppress(RecursionError, ValueError):
        return Table(_loads(text), path, text)
    text = _unpasted(text)
    try:
        return Table(_loads(text), path, text)
    except (RecursionError, ValueError) as error:
        found = re.fullmatch(r"(.*) \(at line (\d+), column \d+\)", str(error))
        # The line itself is not shown, since a key file may have been named by mistake.
        what, line = (found[1], int(found[2])) if found else (str(error), text.count("\n") + 1)
        cure = 'write name = 4 or name = "10ms", with straight quotes, and start comments with #'
        if "overwrite" in what or "twice" in what:
            what, cure = "this is set twice", "remove one of the two"
        raise InputError(f"{path}:{line}: {what}; {cure}") from None


@lru_cache(maxsize=256)
def _normal(key: str) -> str:
    return key.strip().lower().replace("-", "_")


class Table:
    """A table of a TOML file. Keys may differ in letter case, and have - for _."""

    def __init__(
        self, values: dict[str, Any], path: Path, text: str, where: tuple[str, ...] = ()
    ) -> None:
        self.path, self.where, self._text = path, where, text
        self._spelled = values
        self._values: dict[str, Any] = {}
        for key, value in values.items():
            if (normal := _normal(key)) in self._values:
                raise self.error(key, "is set twice; remove one of the two")
            self._values[normal] = value

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def is_table(self, key: str) -> bool:
        return isinstance(self._values.get(key), dict)

    def error(self, key: str | None, message: str) -> InputError:
        """About a key of this table, or with None, about the table."""
        names = self.where + ((key,) if key else ())
        line = self._line(tuple(map(_normal, names)))
        table = f"[{'.'.join(self.where)}]" if self.where else ""
        words = " ".join(filter(None, [table, key, message]))
        if len(words) > MAX_MESSAGE:
            words = f"{words[: MAX_MESSAGE // 2]} ... {words[-MAX_MESSAGE // 2 :]}"
        return InputError(f"{self.path}{f':{line}' if line else ''}: {words}")

    def _line(self, names: tuple[str, ...]) -> int | None:
        """tomllib keeps no places, so find the first line that spells most of these names."""
        table: tuple[str, ...] = ()
        best, best_depth = None, 0
        for match in re.finditer(r"(?m)^[ \t]*+(\[*+)([^\]=#\n]++)[\]=]", self._text):
            words = tuple(_normal(word.strip(" \t\"'")) for word in match[2].split("."))
            table, here = (words, words) if match[1] else (table, table + words)
            depth = min(len(here), len(names))
            if here[:depth] == names[:depth] and depth > best_depth:
                best, best_depth = match.start(), depth
        return None if best is None else self._text.count("\n", 0, best) + 1

    def allow(self, keys: Iterable[str]) -> None:
        """Refuse any other key, since a misspelled one would quietly take its stock value."""
        known = list(keys)
        for key in self._spelled:
            if _normal(key) not in known:
                close = difflib.get_close_matches(_normal(key), known, 1, 0.75)
                cure = f"did you mean {close[0]}?" if close else f"use {', '.join(known)}"
                raise self.error(key, f"is not a key here; {cure}")

    def check_format(self, newest: int) -> None:
        if self.integer("format", 1, 1, 1 << 31) > newest:
            raise self.error("format", f"is newer than {newest}; upgrade Pacer to read this file")

    def integer(self, key: str, stock: int, low: int, high: int) -> int:
        value = self.get(key, whole(low, high))
        return stock if value is None else value

    def flag(self, key: str) -> bool:
        value = str(self._values.get(key, False)).lower()
        if value not in ("true", "false"):
            raise self.error(key, f"is {self._values[key]!r}; write true or false")
        return value == "true"

    def choice(self, key: str, stock: str, choices: Iterable[str]) -> str:
        value = str(self._values.get(key, stock)).strip().lower()
        if value not in choices:
            raise self.error(key, f"is {value!r}; write {' or '.join(map(quote, choices))}")
        return value

    def _convert(self, key: str, value: object, parse: Callable[[str], T]) -> T:
        if isinstance(value, (list, dict, bool)):
            raise self.error(key, "is of the wrong kind; write one number, or text in quotes")
        try:
            return parse(str(value))
        except NotYet as error:
            raise NotYet(str(self.error(key, f"is not ready: {error}"))) from None
        except ValueError as error:
            raise self.error(key, f"is wrong: {error}") from None

    def get(self, key: str, parse: Callable[[str], T]) -> T | None:
        """`parse` raises ValueError, with the cure."""
        return self._convert(key, self._values[key], parse) if key in self else None

    def need(self, key: str, parse: Callable[[str], T], example: str) -> T:
        if key not in self:
            raise self.error(None, f"lacks {key}; add a line such as {key} = {quote(example)}")
        return self._convert(key, self._values[key], parse)

    def each(self, key: str, parse: Callable[[str], T]) -> list[T]:
        """A list, or one value, or none."""
        values = self._values.get(key, [])
        return [
            self._convert(key, v, parse) for v in (values if type(values) is list else [values])
        ]

    def file(self, text: str) -> Path:
        """A parser for the names of files, which are relative to this one."""
        if not text or "\0" in text:
            raise ValueError(f"{text!r} is not the name of a file")
        return self.path.parent / text

    def _child(self, key: str, values: object) -> "Table":
        if not isinstance(values, dict):
            header = ".".join((*self.where, key))
            raise self.error(key, f"must be a table; start it with a line [{header}]")
        return Table(values, self.path, self._text, (*self.where, key))

    def table(self, key: str) -> "Table":
        """A table that is left out reads as an empty one."""
        return self._child(key, self._values.get(key, {}))

    def tables(self, key: str) -> Iterator[tuple[str, "Table"]]:
        """The tables [key.NAME], each with its name as it was spelled."""
        parent = self.table(key)
        for name, values in parent._spelled.items():
            yield name, parent._child(name, values)
