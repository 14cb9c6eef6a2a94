"""Writes man pages and shell completion from the commands' own parsers: manuals.py VERSION SHARE"""

import argparse
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import shtab

from pacer.base.native import NATIVE
from pacer.main import COMMANDS, build_parser

MANUAL = "The manual is in /usr/share/doc/pacer/Documentation."
STATUS = "0 done, 1 failed or leak found, 2 bad usage or input, 3 inconclusive."


def roff(text: str) -> str:
    return r"\&" + text.replace("\\", r"\e").replace("-", r"\-").replace("\n", "\n\\&")


def options(parser: argparse.ArgumentParser) -> Iterator[str]:
    formatter = parser._get_formatter()
    for group in parser._action_groups:
        shown = [action for action in group._group_actions if action.help != argparse.SUPPRESS]
        if shown:
            yield f".SH {roff(str(group.title).upper())}"
        for action in shown:
            yield ".TP"
            yield rf"\fB{roff(formatter._format_action_invocation(action))}\fR"
            yield roff(formatter._expand_help(action) if action.help else "")


def command_page(parser: argparse.ArgumentParser) -> Iterator[str]:
    yield from (".SH SYNOPSIS", roff(" ".join(parser.format_usage().split()[1:])))
    yield from options(parser)
    if parser.epilog:
        yield from (".SH NOTES", roff(parser.epilog))


def main_page() -> Iterator[str]:
    yield from (".SH SYNOPSIS", r"\fBpacer\fR \fICOMMAND\fR [\fIOPTION\fR...]", ".SH COMMANDS")
    for name, summary in COMMANDS.items():
        yield from (".TP", rf"\fBpacer\-{name}\fR(1)", roff(summary))
    yield from (".SH EXIT STATUS", STATUS)


def hypaced_page() -> Iterator[str]:
    usage = subprocess.check_output([NATIVE / "hypaced", "--help"], text=True)
    yield from (".SH SYNOPSIS", ".nf", roff(usage.removeprefix("usage: ").strip()), ".fi")
    yield from (".SH FILES", "/etc/default/hypaced has the options of hypaced.service.")


def write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")


def main(version: str, share: Path) -> None:
    def page(name: str, section: int, summary: str, body: Iterator[str]) -> None:
        head = [f'.TH {name.upper()} {section} "" "Pacer {version}"', ".nh", ".ad l", ".SH NAME"]
        tail = [".SH SEE ALSO", r"\fBpacer\fR(1), \fBhypaced\fR(8).", MANUAL]
        summary = summary[0].lower() + summary[1:].rstrip(".")
        lines = [*head, rf"{name} \- {summary}", *body, *tail]
        write(share / f"man/man{section}/{name}.{section}", "\n".join(lines))

    parser = build_parser(list(COMMANDS))
    [commands] = parser._get_positional_actions()
    page("pacer", 1, str(parser.description), main_page())
    page("hypaced", 8, "run a Pacer engine for each tenant that attaches", hypaced_page())
    for name, command in commands.choices.items():
        page(f"pacer-{name}", 1, COMMANDS[name], command_page(command))
        for action in command._actions:
            action.choices = action.choices and list(action.choices)  # shtab indexes them
            if action.type is Path:
                action.complete = shtab.FILE
    write(share / "bash-completion/completions/pacer", shtab.complete(parser, "bash"))
    write(share / "zsh/vendor-completions/_pacer", shtab.complete(parser, "zsh"))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
