"""One site, as WSGI and as ASGI: /BYTES/HOW has a body of that size, in two pieces."""

from pacer import web

HEADERS = {
    "gathered": lambda size: [],
    "length": lambda size: [("Content-Length", str(size))],
    "named": lambda size: [("Pacer-Class", "7")],
    "written": lambda size: [],
}


def reply_to(path):
    _, size, how = path.split("/")
    return HEADERS[how](size), [b"a", b"b" * (int(size) - 1)]


def bare_wsgi(environ, start_response):
    headers, pieces = reply_to(environ["PATH_INFO"])
    write = start_response("200 OK", headers)
    if environ["PATH_INFO"].endswith("written"):
        write(pieces.pop(0))
    yield from pieces


async def bare_asgi(scope, receive, send):
    headers, (first, last) = reply_to(scope["path"])
    pairs = [(name.lower().encode(), value.encode()) for name, value in headers]
    await send({"type": "http.response.start", "status": 200, "headers": pairs})
    await send({"type": "http.response.body", "body": first, "more_body": True})
    await send({"type": "http.response.body", "body": last})


wsgi, asgi = web.WSGI(bare_wsgi), web.ASGI(bare_asgi)
