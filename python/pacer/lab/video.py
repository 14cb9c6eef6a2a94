"""The paper's video service: nginx over TLS, from disk or from memcached behind a second tunnel."""

from contextlib import ExitStack, contextmanager
from dataclasses import replace
from types import SimpleNamespace

from ..base.units import MS
from ..config import schedule
from . import player, servers, sites, tunnel
from .slow_link import SlowLink
from .tunnel import CALM, Tunnel

SEGMENT_SECONDS = 2
BACKEND_COVER = ["--cover", "100mbit", "--cover-up", "5mbit"]
BACKEND_ANCHORED = ["--cover", "1mbit", "--anchored", "100mbit"]
ROUND = schedule.Backend(request_cells=4, delay_ns=50 * MS, cells=4, by_class=True)


def playlist(classes, video, rendition):
    """The rows of segments.csv that a player of this video fetches, padding included."""
    rows = sites.rows(classes / "segments.csv")
    return [row for row in rows if (row["video"], row["rendition"]) == (video, rendition)]


def _sizes(segments):
    return {row["name"]: int(row["bytes"]) for row in segments if int(row["bytes"])}


@contextmanager
def _cache(segments):
    with servers.memcached("-I", "16m", "-m", "1024") as port:
        with servers.dial(port) as connection:
            for name, size in _sizes(segments).items():
                connection.sendall(b"set /%b 0 0 %d\r\n%b\r\n" % (name.encode(), size, bytes(size)))
                assert servers.read_exactly(connection, 8) == b"STORED\r\n"
        yield port


def _from_cache(port):
    return f"location / {{ set $memcached_key $uri; memcached_pass 127.0.0.1:{port}; }}"


@contextmanager
def service(folder, classes, segments, two_tier):
    """Serve these segments at their real sizes. Yields the web server."""
    folder.mkdir()
    with ExitStack() as stack:
        extra = ""
        if two_tier:
            cache = stack.enter_context(_cache(segments))
            link = Tunnel(folder, cache, *BACKEND_COVER, *CALM, client_flags=CALM)
            extra = _from_cache(stack.enter_context(link).port)
        else:
            for name, size in _sizes(segments).items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(bytes(size))
        yield stack.enter_context(sites.nginx(folder / "nginx", folder, classes, extra))


@contextmanager
def anchored(folder, classes, segments):
    """Both tiers, with the cache's link anchored to the viewer's exchanges."""
    folder.mkdir()
    site = schedule.load(classes / "site.toml")
    delay = site.default.decide_ns + 3 * ROUND.delay_ns
    later = {number: replace(each, delay_ns=delay) for number, each in site.classes.items()}
    schedule.dump(replace(site, classes=later, backend=ROUND), folder / "site.toml")
    viewer_key, cache_key = (tunnel.make_key(folder / f"{n}.key") for n in ("viewer", "cache"))
    [local] = servers.free_ports(1)
    with (
        _cache(segments) as cache,
        tunnel.serve(folder, cache_key, cache, *BACKEND_ANCHORED, *CALM) as backend,
        sites.nginx(folder / "nginx", folder, classes, _from_cache(local)) as web,
    ):
        (folder / "pacer.toml").write_text(f"""
            listen = "127.0.0.1:0"
            engine = {{ epoch = "5ms", guard = "400us", guard_cap = "600us" }}
            shape.video.schedules = "site.toml"
            service.0.to = "127.0.0.1:{web.https}"
            client.viewer.key = "viewer.key"
            [server.cache]
            peer = "127.0.0.1:{backend.port}"
            key = "cache.key"
            local = "127.0.0.1:{local}"
        """)
        with (
            tunnel.up(folder / "pacer.toml") as front,
            tunnel.connect(folder, viewer_key, front.port, *CALM) as viewer,
        ):
            front.wait_until_up()
            viewer.wait_until_up()
            yield SimpleNamespace(web=web, backend=backend, front=front, port=viewer.port)


def watch(port, web, segments):
    with sites.client(port, web.cert) as get:
        return player.play(get, [row["name"] for row in segments], SEGMENT_SECONDS)


@contextmanager
def delivery(folder, web, schedules, link_rate=None):
    """Put a tunnel before `web`. Yields the server's end, and the port for players."""
    key = tunnel.make_key(folder / "viewer.key")
    with ExitStack() as stack:
        server = stack.enter_context(
            tunnel.serve(folder, key, web.https, "--schedules", schedules, *CALM)
        )
        peer = stack.enter_context(SlowLink(server.port, link_rate)) if link_rate else server
        client = stack.enter_context(tunnel.connect(folder, key, peer.port, *CALM))
        client.wait_until_up()
        yield server, client.port
