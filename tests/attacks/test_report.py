"""The report stands alone, and labels stay text in it."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

from pacer.attacks import report, summary
from pacer.attacks.audit import audit
from pacer.attacks.trace import Dataset
from support.traces import unshaped

LABELS = ["<script>alert(1)</script>", '"><img src=x> &amp;', "_$\\frac{$ 動画", "\x1b[2J"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.texts = set(), [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.sources += [value for key, value in attributes if key in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data)


def test_labels_stay_text():
    dataset = Dataset.of((LABELS[int(name[-1])], trace) for name, trace in unshaped().items())
    result = audit(dataset)
    page = Page(report.html(result, dataset, "</title><script>"))
    assert "script" not in page.tags
    assert set(LABELS) <= set(page.texts)
    assert len(page.sources) == 6  # the traces, a confusion matrix and four features
    for source in page.sources:
        kind, _, content = source.partition(",")
        assert kind == "data:image/svg+xml;base64"
        assert set(LABELS[1:3]) <= set(ElementTree.fromstring(base64.b64decode(content)).itertext())
    assert "\x1b" not in summary.text(result)
