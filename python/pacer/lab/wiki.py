"""Debian's MediaWiki on MariaDB, PHP-FPM and nginx, with the text of Python's manual as pages."""

import os
import pwd
import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from . import servers, sites

MEDIAWIKI = Path("/usr/share/mediawiki")
SOURCES = servers.PYTHON_DOCS / "_sources/library"
# As Documentation/dynamic-sites.md has it.
MEASURE = "<?php ob_start(function ($b) { header('Content-Length: ' . strlen($b)); return $b; });"


def _wikitext(source: str) -> str:
    text = re.sub(r"^(.+)\n[-=^~]{4,}$", r"== \1 ==", source, flags=re.MULTILINE)
    text = re.sub(r":mod:`~?(\w+)`", r"[[\1]]", text)
    return re.sub(r"(?::[\w:]+:)?``?~?([^`\n]+)``?", r"<code>\1</code>", text)


def _install(folder: Path, port: int, pages: int) -> None:
    def php(script: str, *words: object) -> None:
        command = ["php", MEDIAWIKI / "maintenance" / script, *words]
        settings = os.environ | {"MW_CONFIG_FILE": str(folder / "LocalSettings.php")}
        subprocess.run(list(map(str, command)), env=settings, check=True, stdout=subprocess.DEVNULL)

    database = ["--dbserver", f"127.0.0.1:{port}", "--dbuser", "root", "--dbname", "wiki"]
    where = ["--confpath", folder, "--scriptpath", "", "--server", "https://localhost"]
    php("install.php", *database, *where, "--pass", os.urandom(12).hex(), "Manual", "Admin")
    with (folder / "LocalSettings.php").open("a") as file:
        file.write("""
            $wgDBserver = 'localhost:' . __DIR__ . '/db.sock';
            $wgMainCacheType = CACHE_ACCEL;
            $wgParserCacheType = CACHE_DB;
            $wgCacheDirectory = __DIR__ . '/cache';
            $wgJobRunRate = 0;
        """)
    sources = [path for path in sorted(SOURCES.glob("*.txt")) if 3e3 < path.stat().st_size < 1e5]
    (folder / "pages").mkdir()
    for path in [path for path in sources if path.name[0].isalpha()][:pages]:
        name = path.name.removesuffix(".rst.txt").capitalize()
        (folder / "pages" / f"{name}.txt").write_text(_wikitext(path.read_text()))
    php("importTextFiles.php", *(folder / "pages").iterdir())
    (folder / "ready").touch()


@contextmanager
def wiki(folder: Path, pages: int, prefix: Sequence[str] = ()) -> Iterator[tuple[Any, list[str]]]:
    """Yields the web server and the pages' targets. `folder` is filled once, and can be reused.

    `prefix` goes before the commands of the database and of PHP.
    """
    sql, fastcgi = servers.free_ports(2)
    user = pwd.getpwuid(os.geteuid()).pw_name
    data = ["--no-defaults", f"--datadir={folder}/db", f"--user={user}"]
    if not (folder / "ready").exists():
        folder.mkdir(parents=True)
        make = ["mariadb-install-db", *data, "--auth-root-authentication-method=normal"]
        subprocess.run(make, check=True, stdout=subprocess.DEVNULL)
    (folder / "measure.php").write_text(MEASURE)
    (folder / "fpm.conf").write_text(
        f"[global]\nerror_log = {folder}/fpm.log\n[www]\nlisten = 127.0.0.1:{fastcgi}\n"
        f"user = {user}\npm = static\npm.max_children = 2\n"
        f"env[MW_CONFIG_FILE] = {folder}/LocalSettings.php\n"
        f"php_value[auto_prepend_file] = {folder}/measure.php\n"
    )
    mariadb = ["/usr/sbin/mariadbd", *data, f"--port={sql}", "--bind-address=127.0.0.1"]
    mariadb += [f"--socket={folder}/db.sock", f"--log-error={folder}/db.log"]
    fpm = [str(max(Path("/usr/sbin").glob("php-fpm*"))), "-FRy", f"{folder}/fpm.conf"]
    location = f"""location /index.php {{
        pacer_from_reply on;
        include /etc/nginx/fastcgi_params;
        fastcgi_param SCRIPT_FILENAME {MEDIAWIKI}/index.php;
        fastcgi_pass 127.0.0.1:{fastcgi};
    }} keepalive_timeout 600s;"""
    with servers.program([*prefix, *mariadb], sql):
        if not (folder / "ready").exists():
            _install(folder, sql, pages)
        with (
            servers.program([*prefix, *fpm], fastcgi),
            sites.nginx(folder / "nginx", MEDIAWIKI, None, location) as web,
        ):
            names = sorted(path.stem for path in (folder / "pages").iterdir())
            yield web, [f"/index.php?title={name}" for name in names]
