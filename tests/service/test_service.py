"""HTTPS with limits, the versioned database, and certificates."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import sqlalchemy as sql
from pydantic import BaseModel

from pacer.base.address import LOOPBACK
from pacer.base.errors import InputError
from pacer.lab.postgres import postgres
from pacer.service import certificates, database, web


class Word(BaseModel):
    word: int


@pytest.fixture
def client(tmp_path, monkeypatch):
    monkeypatch.setattr(web, "REQUEST_SECONDS", 2)
    app = web.new_app(100, web.Limiter(0.001, 5))

    @app.post("/echo")
    def echo(word: Word):
        return word

    authority = certificates.new_authority("Test")
    files = tmp_path / "tls.crt", tmp_path / "tls.key"
    certificates.issue(authority, ["127.0.0.1"]).write(*files)
    trust = ssl.create_default_context(cadata=certificates.pem(authority.certificate))
    with (
        web.serving(app, LOOPBACK, *files) as address,
        httpx.Client(base_url=f"https://{address}", verify=trust, trust_env=False) as client,
    ):
        client.trust = trust
        yield client


def test_limits(client):
    assert client.post("/echo", json={"word": 3}).json() == {"word": 3}
    malformed = client.post("/echo", json={"word": "secret"})
    assert malformed.json()["check"] == "form" and "secret" not in malformed.text
    assert client.post("/echo", content=bytes(101)).status_code == 413
    assert client.post("/echo", content=iter([bytes(60)] * 2)).status_code == 413
    assert client.get("/docs").status_code == 404
    limited = client.post("/echo", json={"word": 3})
    assert limited.json()["check"] == "rate" and int(limited.headers["Retry-After"]) > 100


def test_half_a_request_is_dropped(client):
    raw = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60)
    with client.trust.wrap_socket(raw, server_hostname="127.0.0.1") as connection:
        connection.sendall(b"GET / HTTP/1.1\r\n")
        assert connection.recv(1) == b""


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        yield database.locate("test.db", tmp_path)
    else:
        with postgres() as text:
            yield database.locate(text, tmp_path)


def test_database(url):
    tables = sql.MetaData()
    counts = sql.Table("counts", tables, sql.Column("n", sql.Integer, primary_key=True))
    both = [database.Database(url, "test", tables) for _ in range(2)]

    def count(number):
        with both[number % 2].writing() as connection:
            last = connection.scalar(sql.select(sql.func.max(counts.c.n))) or 0
            connection.execute(counts.insert().values(n=last + 1))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count, range(40)))

    def upgrade(connection):
        connection.exec_driver_sql("ALTER TABLE counts ADD COLUMN note TEXT DEFAULT 'new'")

    with pytest.raises(ZeroDivisionError):
        database.Database(url, "test", tables, [upgrade, lambda _: 1 / 0])
    with database.Database(url, "test", tables, [upgrade]).reading() as connection:
        query = "SELECT max(n), min(note) FROM counts"
        assert tuple(connection.exec_driver_sql(query).one()) == (40, "new")
    with pytest.raises(InputError, match="upgrade Pacer"):
        database.Database(url, "test", tables)


def test_certificates_as_people_save_them(tmp_path):
    files = tmp_path / "a.crt", tmp_path / "a.key"
    pair = certificates.issue(None, ["example.org"])
    pair.write(*files)
    for file in files:
        file.write_text("My key\n\n" + file.read_text(), "utf-16", newline="\r\n")
    assert certificates.read_pair(*files).certificate == pair.certificate
    files[1].write_text(certificates.key_pem(certificates.new_key()))
    with pytest.raises(InputError, match="not for the key"):
        certificates.read_pair(*files)
