"""Which page of one class did a closed-loop client fetch? And are planted leaks found?"""

import csv

import numpy as np

from pacer.attacks.recording.session import Plan
from pacer.attacks.trace import Dataset, Trace
from pacer.lab.servers import PYTHON_DOCS

from .lab import HIDDEN, Lab, cluster, judge, load, url

LARGEST = 200_000
# A reply then lasts three grid steps, so a client that could react early would be seen to.
SPACING = "400us"
STYLESHEET = "_static/pygments.css"
# Of the paper's CNN. An unshaped page on the local link is in within a few milliseconds.
WINDOWS = {"pages-unshaped": 0.001, "pages-pacer": 0.005, "wide-unshaped": 0.02, "wide-pacer": 0.02}


def _one_class(folder, count):
    """Put all pages up to LARGEST in one class, and choose some from all over it."""
    names = [*(path.relative_to(PYTHON_DOCS) for path in PYTHON_DOCS.rglob("*.html")), STYLESHEET]
    sizes = sorted(((PYTHON_DOCS / name).stat().st_size, str(name)) for name in names)
    sizes = [(size, name) for size, name in sizes if size <= LARGEST]
    with (folder / "sizes.csv").open("w") as file:
        csv.writer(file).writerows([("name", "bytes"), *(row[::-1] for row in sizes)])
    plan = cluster(folder / "sizes.csv", folder, SPACING, "--min-size", len(sizes))
    pages = [row for row in sizes if row[1] != STYLESHEET]
    chosen = [pages[index] for index in np.linspace(0, len(pages) - 1, count).astype(int)]
    return plan, {f"{size}-{name.replace('/', '_')}": url(name) for size, name in chosen}


def record_pages(run, shaped, wide=False):
    count, repeat = (2, 20) if run.small else (4, 40) if shaped == "early-release" else (10, 30)
    with Lab(run, f"{'wide' if wide else 'pages'}-{shaped}", wide) as lab:
        plan, pages = _one_class(lab.folder, count)
        engine = []
        if shaped == "early-release":
            engine = lab.hypaced(lab.client, "hypaced-early_release")
        client = lab.serve(PYTHON_DOCS, None if shaped == "unshaped" else plan, engine)

        def visit(page):
            # As a browser does: on a second connection, the moment that the page is in.
            with client.visit() as fetch:
                return fetch(pages[page]) + client((url(STYLESHEET),))

        seconds = (0.25 if shaped == "unshaped" else 0.6) + 0.8 * wide
        tail = (0.03 if shaped == "unshaped" else 0.15) + 0.15 * wide
        lab.record(visit, pages, Plan(repeat, 0, seconds, tail))


def record_wide(run, shaped):
    record_pages(run, shaped, wide=True)


def judge_wide(run, path="wide"):
    for name, needed in (f"{path}-unshaped", 0.95), (f"{path}-pacer", HIDDEN):
        yield name, judge(run, name, load(run, name), WINDOWS[name]), needed


def judge_pages(run):
    return judge_wide(run, "pages")


def _one_more_cell(trace):
    sizes = np.append(trace.sizes, trace.sizes.min())
    return Trace.of(np.append(trace.times, trace.duration), sizes)


def _one_cell_late(trace):
    """With the rest of its batch, which is harder to see than a batch that splits."""
    times = trace.times.copy()
    cell = np.flatnonzero(trace.sizes == trace.sizes.min())[50:51]
    times[np.isin(times, times[cell])] += 30e-6
    return Trace.of(times, trace.sizes)


def judge_planted(run):
    shaped = load(run, "pages-pacer")
    name = "pages-early-release"
    yield name, judge(run, name, load(run, name), models=["kfp"]), 0.0
    # These two are written into one page's real captures, so they must show through real noise.
    for name, plant in ("pages-one-more-cell", _one_more_cell), ("pages-late-cell", _one_cell_late):
        planted = Dataset.of(
            (label, plant(trace) if label == shaped.names[0] else trace)
            for label, trace in shaped.items()
        )
        yield name, judge(run, name, planted, models=["kfp"]), 0.0
