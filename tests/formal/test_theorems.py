"""Every theorem that Coq has checked rests on no axiom and no unfinished proof."""

import re
import subprocess

from support.formal import ROOT

BUILD = ROOT / "build/formal"
CLOSED = "Closed under the global context"
SOURCES = re.findall(r"^(\S+)\.v$", (ROOT / "formal/_CoqProject").read_text(), re.MULTILINE)


def theorems(source):
    file = prefix = "Pacer." + source.replace("/", ".")
    text = (ROOT / f"formal/{source}.v").read_text()
    for word, name in re.findall(r"^ *(Module|Theorem) (\w+)", text, re.MULTILINE):
        if word == "Module":
            prefix = f"{file}.{name}"
        else:
            yield f"{prefix}.{name}"


def print_assumptions(folder, preamble, names):
    commands = "".join(f'Redirect "{name}" Print Assumptions {name}.\n' for name in names)
    (folder / "Check.v").write_text(f"{preamble}\n{commands}")
    subprocess.run(["coqc", "-q", "-R", BUILD, "Pacer", "Check.v"], cwd=folder, check=True)
    return {name: (folder / f"{name}.out").read_text().strip() for name in names}


def test_every_theorem_is_closed(tmp_path):
    names = [name for source in SOURCES for name in theorems(source)]
    answers = print_assumptions(tmp_path, "Require Pacer.Theorems.", names)
    print()
    for name, answer in answers.items():
        print(f"Print Assumptions {name}: {answer}")
    assert "Pacer.Theorems.UnderExchanges.one_plan_one_shape" in answers
    assert set(answers.values()) == {CLOSED}


def test_an_unfinished_proof_would_show(tmp_path):
    cheat = "Lemma gap : False. Admitted. Theorem wrong : 0 = 1. destruct gap. Qed."
    assert "gap : False" in print_assumptions(tmp_path, cheat, ["wrong"])["wrong"]


def test_no_file_is_left_out():
    found = {str(path.relative_to(ROOT / "formal")) for path in ROOT.glob("formal/**/*.v")}
    assert found == {f"{source}.v" for source in SOURCES} | {"tie/Extract.v"}
