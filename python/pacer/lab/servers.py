"""Servers for the far end of a tunnel, on loopback."""

import grp
import os
import pwd
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

PYTHON_DOCS = Path("/usr/share/doc/python3.11/html")
HOST_NAME = "docs.test"  # in the certificate, beside localhost and 127.0.0.1


def free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


def dial(port, host="127.0.0.1"):
    connection = socket.create_connection((host, port), timeout=60)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def read_all(connection):
    return b"".join(iter(lambda: connection.recv(1 << 20), b""))


def read_exactly(connection, count):
    data = bytearray()
    while len(data) < count:
        chunk = connection.recv(min(count - len(data), 1 << 20))
        if not chunk:
            raise EOFError(f"the stream ended after {len(data)} of {count} bytes")
        data += chunk
    return bytes(data)


def echo(connection):
    while data := connection.recv(1 << 16):
        connection.sendall(data)


@contextmanager
def tcp_server(handle, host="127.0.0.1", listener=None):
    """Call handle(socket) in a thread for each connection. Yields the port."""

    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        daemon_threads = True
        request_queue_size = 1024

        def finish_request(self, connection, _):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(ConnectionError):
                handle(connection)

        def shutdown_request(self, connection):
            connection.close()  # with no FIN first, in case `handle` has asked for a reset

    server = Server((host, 0), None, bind_and_activate=False)
    if listener:
        server.socket.close()
        server.socket = listener
    with server:
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@contextmanager
def program(words, port, namespace=None):
    """Run a server until the block ends, and enter once its port is open."""
    words = [*namespace.prefix, *words] if namespace else words
    with subprocess.Popen(list(map(str, words)), stdin=subprocess.DEVNULL) as process:
        try:
            deadline = time.monotonic() + 60
            while True:
                with (namespace or socket).socket() as probe:
                    if not probe.connect_ex(("127.0.0.1", port)):
                        break
                assert process.poll() is None, f"{words[0]} has exited"
                assert time.monotonic() < deadline, f"{words[0]} has not opened its port"
                time.sleep(0.02)
            yield process
        finally:
            process.terminate()


def certificate(folder):
    """Return the paths of a self-signed certificate and its key."""
    paths = folder / "cert.pem", folder / "cert-key.pem"
    names = f"subjectAltName=DNS:{HOST_NAME},DNS:localhost,IP:127.0.0.1"
    words = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={HOST_NAME}"
    command = ["openssl", *words.split(), "-addext", names, "-out", paths[0], "-keyout", paths[1]]
    subprocess.run(command, check=True, capture_output=True)
    return paths


@contextmanager
def nginx(folder, root=PYTHON_DOCS, main="", http_block="", server="", namespace=None):
    """Debian's nginx. Yields its ports http, https (TLS 1.3) and h2, and its cert.

    `main` goes at the top of the configuration, and the others in their blocks.
    """
    folder.mkdir(exist_ok=True)
    http, https, h2 = free_ports(3)
    cert, key = certificate(folder)
    as_root = namespace or not os.geteuid()
    user = f"user {pwd.getpwuid(0).pw_name} {grp.getgrgid(0).gr_name};" if as_root else ""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        {main}
        {user}
        daemon off;
        pid nginx.pid;
        events {{ worker_connections 1000; }}
        http {{
            include /etc/nginx/mime.types;
            access_log off;
            keepalive_requests 1000000;
            {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            {http_block}
            server {{
                listen 127.0.0.1:{http};
                listen 127.0.0.1:{https} ssl;
                listen 127.0.0.1:{h2} ssl http2;
                ssl_certificate "{cert}";
                ssl_certificate_key "{key}";
                ssl_protocols TLSv1.3;
                root "{root}";
                {server}
            }}
        }}
    """)
    log = folder / "error.log"
    with program(["/usr/sbin/nginx", "-p", folder, "-c", "nginx.conf", "-e", log], h2, namespace):
        yield SimpleNamespace(http=http, https=https, h2=h2, cert=cert, root=root, log=log)


@contextmanager
def memcached(*flags):
    """Yields its port."""
    [port] = free_ports(1)
    user = pwd.getpwuid(os.geteuid()).pw_name
    with program(["memcached", "-l", "127.0.0.1", "-p", port, "-u", user, "-t", 1, *flags], port):
        yield port
