"""Web servers with Pacer's modules, and sites to serve from them."""

import csv
import http.client
import os
import ssl
from contextlib import closing, contextmanager
from types import SimpleNamespace
from urllib.parse import quote

from . import servers
from .checkout import BUILD

APACHE_MODULES = ("mpm_event", "authz_core", "dir", "alias", "ssl", "http2")


@contextmanager
def nginx(folder, root, classes, extra="", namespace=None):
    """Yields what servers.nginx() does, and `access`: a log of each request's class.

    `classes` is the output of `pacer cluster`, or None.
    """
    include = f'include "{classes}/nginx.conf";' if classes else ""
    access = folder / "access.log"
    with servers.nginx(
        folder,
        root,
        main=f'load_module "{BUILD}/nginx/ngx_http_pacer_module.so";',
        http_block="log_format classes $pacer_class;",
        server=f'{include} access_log "{access}" classes; {extra}',
        namespace=namespace,
    ) as web:
        web.access = access
        yield web


@contextmanager
def apache(folder, root, classes, extra=""):
    """As nginx(). Apache won't serve as root, so the site must be readable by all."""
    folder.mkdir(exist_ok=True)
    http, https, h2 = servers.free_ports(3)
    cert, key = servers.certificate(folder)
    log, access = folder / "error.log", folder / "access.log"
    lines = [f"LoadModule {m}_module /usr/lib/apache2/modules/mod_{m}.so" for m in APACHE_MODULES]
    lines += ["User nobody", "Group nogroup"] if not os.geteuid() else []
    lines += [f"Listen 127.0.0.1:{port}" for port in (http, https, h2)]
    for port, protocols in ((https, "http/1.1"), (h2, "h2 http/1.1")):
        lines.append(f"""
            <VirtualHost 127.0.0.1:{port}>
                SSLEngine on
                SSLCertificateFile "{cert}"
                SSLCertificateKeyFile "{key}"
                Protocols {protocols}
            </VirtualHost>""")
    lines.append(f"""
        LoadModule pacer_module "{BUILD}/apache/mod_pacer.so"
        ServerName localhost
        PidFile apache.pid
        DefaultRuntimeDir .
        ErrorLog "{log}"
        CustomLog "{access}" %<{{pacer-class}}n
        KeepAliveTimeout 600
        MaxKeepAliveRequests 0
        DocumentRoot "{root}"
        {f'Include "{classes}/apache.conf"' if classes else ""}
        {extra}
    """)
    (folder / "apache.conf").write_text("\n".join(lines))
    command = ["/usr/sbin/apache2", "-d", folder, "-f", "apache.conf", "-E", log, "-DFOREGROUND"]
    # Apache stops by signalling its whole process group.
    with servers.program(["setsid", *command], h2):
        yield SimpleNamespace(
            http=http, https=https, h2=h2, cert=cert, root=root, log=log, access=access
        )


@contextmanager
def client(port, cert):
    """Yields get(name), which fetches a body over one HTTPS connection."""
    context = ssl.create_default_context(cafile=cert)
    with closing(
        http.client.HTTPSConnection("127.0.0.1", port, timeout=60, context=context)
    ) as web:

        def get(name):
            web.request("GET", f"/{quote(name)}")
            return web.getresponse().read()

        yield get


def rows(path):
    with path.open(newline="", errors="surrogateescape") as file:
        return list(csv.DictReader(file))


def classes_in(folder):
    """The class of each name, from the output of `pacer cluster`."""
    return {row["name"]: int(row["class"]) for row in rows(folder / "classes.csv")}
