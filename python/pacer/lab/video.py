"""The paper's video service: nginx over TLS, from disk or from memcached behind a second tunnel."""

from contextlib import ExitStack, contextmanager

from . import player, servers, sites, tunnel
from .slow_link import SlowLink
from .tunnel import CALM, Tunnel

SEGMENT_SECONDS = 2
BACKEND_COVER = ["--cover", "100mbit", "--cover-up", "5mbit"]


def playlist(classes, video, rendition):
    """The rows of segments.csv that a player of this video fetches, padding included."""
    rows = sites.rows(classes / "segments.csv")
    return [row for row in rows if (row["video"], row["rendition"]) == (video, rendition)]


@contextmanager
def service(folder, classes, segments, two_tier):
    """Serve these segments at their real sizes. Yields the web server."""
    folder.mkdir()
    sizes = {row["name"]: int(row["bytes"]) for row in segments if int(row["bytes"])}
    with ExitStack() as stack:
        extra = ""
        if two_tier:
            cache = stack.enter_context(servers.memcached("-I", "16m", "-m", "1024"))
            with servers.dial(cache) as connection:
                for name, size in sizes.items():
                    connection.sendall(
                        b"set /%b 0 0 %d\r\n%b\r\n" % (name.encode(), size, bytes(size))
                    )
                    assert servers.read_exactly(connection, 8) == b"STORED\r\n"
            link = stack.enter_context(
                Tunnel(folder, cache, *BACKEND_COVER, *CALM, client_flags=CALM)
            )
            extra = (
                f"location / {{ set $memcached_key $uri; memcached_pass 127.0.0.1:{link.port}; }}"
            )
        else:
            for name, size in sizes.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(bytes(size))
        yield stack.enter_context(sites.nginx(folder / "nginx", folder, classes, extra))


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
