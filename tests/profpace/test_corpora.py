"""Padding on real documents and real videos."""

from pathlib import Path

import pytest

from pacer.lab.data import data_path
from pacer.profpace import documents, source, videos
from pacer.profpace.corpus import Serving


def read(path, **settings):
    return source.read(path, source.Settings(1, 1, **settings), Path("/nonexistent"))


@pytest.mark.parametrize("package", ["python3.11-doc", "postgresql-doc-15", "linux-doc-6.1"])
def test_real_documents_pad_far_less_than_by_the_papers_rule(package):
    # A ratio, because Debian's updates change the pages.
    sizes = read(Path("/usr/share/doc", package, "html"), serving=Serving(["*.html"])).sizes
    rows = sizes[:, None]
    exact = videos.padding(rows, documents.cluster(sizes, 64)).mean()
    greedy = videos.padding(rows, videos.greedy(rows, sizes * 0, 64)).mean()
    assert len(sizes) > 500
    assert exact < 0.75 * greedy


@pytest.mark.parametrize(
    ("name", "min_size"), [("longenough", 8), ("youtube_chunks", 8), ("youtube_chunks", 64)]
)
def test_real_videos_pad_a_quarter_less_than_by_the_papers_algorithm(name, min_size):
    library = read(data_path(f"videos/{name}.csv"))
    sizes = library.sizes
    ours = videos.padding(sizes, videos.anneal(sizes, min_size)).mean()
    greedy = videos.padding(sizes, videos.greedy(sizes, library.lengths(), min_size)).mean()
    assert ours <= 0.75 * greedy
