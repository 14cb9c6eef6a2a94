"""A small dynamic site, for Documentation/dynamic-sites.md. Its records are made up."""

import os
import threading

import psycopg
from flask import Flask, render_template_string, request

import pacer.web

app = Flask(__name__)
app.wsgi_app = pacer.web.WSGI(app.wsgi_app)

PAGE = "<title>{{ title }}</title><ul>{% for row in rows %}<li>{{ row[0] }}{% endfor %}</ul>"
local = threading.local()


def query(text, *values):
    if not hasattr(local, "database"):
        local.database = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
    return local.database.execute(text, values).fetchall()


@app.get("/search")
def search():
    """How much it finds, and how long that takes, tell what was asked."""
    rows = query("SELECT text FROM notes WHERE text LIKE %s", f"%{request.args['q']}%")
    return render_template_string(PAGE, title="Results", rows=rows)


@app.get("/patient/<int:number>")
def patient(number):
    """A query for each visit, as an object mapper would make."""
    visits = query("SELECT id FROM notes WHERE patient = %s", number)
    rows = [query("SELECT text FROM notes WHERE id = %s", visit)[0] for (visit,) in visits]
    return render_template_string(PAGE, title=f"Patient {number}", rows=rows)


@app.cli.command()
def fill():
    """Make the table. Patient N has N notes."""
    with psycopg.connect(os.environ["DATABASE_URL"]) as database:
        database.execute("""
            CREATE TABLE notes (id serial PRIMARY KEY, patient int, text text);
            CREATE INDEX ON notes (patient);
            INSERT INTO notes (patient, text)
            SELECT p, 'Visit ' || v || ', code ' || md5(p || '/' || v)
            FROM generate_series(1, 40) p, generate_series(1, p) v
        """)
