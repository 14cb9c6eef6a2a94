"""Drives a real Chromium. Each visit is a first one: no cache, cookie or connection is kept."""

import os
import shlex
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from typing import Any

from pacer.base.errors import InputError, PacerError

# Added to each request of a recording, so that what waited for a reply stands out.
LATENCY_MS = 100
# A page has finished when nothing has moved for this long after its load event.
QUIET = 0.4
# The window's own furniture would take as much CPU as a page, and its services make requests.
UNWANTED = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,PreloadTopChromeWebUI,AimEnabled,"
    "SpareRendererForSitePerProcess,HttpsUpgrades,MediaRouter,NetworkTimeServiceQuerying,"
    "OptimizationHints,PreconnectToSearch,Translate"
)


class Browser:
    def __init__(self, chromium: Any, timeout: float) -> None:
        self._chromium, self.timeout = chromium, timeout
        self._page: Any = None

    def fresh(self) -> None:
        """Close the last visit, which has stayed open for its timers to run, and begin the next."""
        if self._page:
            self._page.context.close()
        self._page = self._chromium.new_page()

    def go(self, url: str) -> dict[str, float]:
        """Return the milliseconds to the page's load event, and the bytes that it received."""
        reply = self._page.goto(url, timeout=1000 * self.timeout)
        # Error pages look alike, and would pass any audit.
        if not reply or reply.status >= 300:
            raise PacerError(
                f"{url}: the server answered {reply and reply.status}; list only URLs of pages"
            )
        return dict(
            self._page.evaluate("""() => ({
                ms: performance.getEntriesByType("navigation")[0].loadEventStart,
                bytes: performance.getEntries().reduce((n, e) => n + (e.encodedBodySize || 0), 0),
            })""")
        )

    def record(self, url: str) -> dict[str, Any]:
        """Load a page, and return a HAR of it. Playwright's own would leave out the favicon."""
        self.fresh()
        session, log = self._page.context.new_cdp_session(self._page), _Log()
        session.on("Network.requestWillBeSent", log.asked)
        session.on("Network.responseReceived", log.answered)
        session.on("Network.loadingFinished", log.ended)
        session.on("Network.loadingFailed", log.ended)
        session.send("Network.enable")
        unlimited = {"offline": False, "downloadThroughput": -1, "uploadThroughput": -1}
        session.send("Network.emulateNetworkConditions", unlimited | {"latency": LATENCY_MS})
        self.go(url)
        log.moved_at = loaded = time.monotonic()
        while log.open or time.monotonic() < log.moved_at + QUIET:
            if time.monotonic() > loaded + self.timeout:
                raise PacerError(
                    f"{url}: still talks {self.timeout:g} s after it has loaded, so no class can"
                    " hold it; leave it out, or serve it under cover"
                )
            self._page.wait_for_timeout(100)
        creator = {"name": "pacer cluster", "version": "1"}
        return {"log": {"version": "1.2", "creator": creator, "entries": log.entries}}


class _Log:
    """Turns the events of the DevTools protocol into the entries of a HAR."""

    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []
        self.open: dict[str, dict[str, Any]] = {}
        self.moved_at = self._to_wall_clock = 0.0

    def asked(self, event: dict[str, Any]) -> None:
        if redirect := event.get("redirectResponse"):
            self.answered(event | {"response": redirect})
            self.ended(event | {"encodedDataLength": redirect["encodedDataLength"]})
        self._to_wall_clock = self._to_wall_clock or event["wallTime"] - event["timestamp"]
        self.open[event["requestId"]] = {"request": event["request"]}

    def answered(self, event: dict[str, Any]) -> None:
        self.open.get(event["requestId"], {})["response"] = event["response"]

    def ended(self, event: dict[str, Any]) -> None:
        self.moved_at = time.monotonic()
        fetch = self.open.pop(event["requestId"], {})
        request, response = fetch.get("request"), fetch.get("response", {})
        size = event.get("encodedDataLength", 0)
        if not (request and size and (timing := response.get("timing"))):
            return  # it failed, or never reached the network
        start, headers = timing["requestTime"], timing["receiveHeadersEnd"]
        started = datetime.fromtimestamp(start + self._to_wall_clock, UTC)
        self.entries.append(
            {
                "startedDateTime": started.isoformat(),
                "connection": str(response["connectionId"]),
                "request": {"url": request["url"], "bodySize": len(request.get("postData", ""))},
                "response": {
                    "status": response["status"],
                    "httpVersion": response.get("protocol", ""),
                    "_transferSize": size,
                },
                "timings": {
                    "blocked": timing["sendStart"],
                    "wait": headers - timing["sendStart"],
                    "receive": max(0, 1000 * (event["timestamp"] - start) - headers),
                },
            }
        )


@contextmanager
def launch(command: str, timeout: float, flags: Sequence[str] = ()) -> Iterator[Browser]:
    """`command` names the program, and may give it flags."""
    try:
        from playwright.sync_api import Error, sync_playwright
    except ImportError:
        raise PacerError(
            "--browser needs Playwright; pip install 'pacer-shaper[browser]'"
        ) from None
    try:
        name, *given = shlex.split(command)
    except ValueError:
        raise InputError("--browser: write a program and its flags, as in 'chromium'") from None
    if not (program := shutil.which(name)):
        raise InputError(f"--browser: {name} was not found; try `apt install chromium`")
    try:
        with sync_playwright() as playwright:
            chromium = playwright.chromium.launch(
                executable_path=program,
                args=[f"--disable-features={UNWANTED}", "--disable-gpu", *flags, *given],
                # Chromium refuses to start its sandbox as root.
                chromium_sandbox=os.geteuid() != 0,
            )
            with closing(chromium):
                yield Browser(chromium, timeout)
    except Error as error:
        raise PacerError(f"{name}: {error.message.splitlines()[0]}") from None
