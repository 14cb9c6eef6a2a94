"""The web's side doors, with curl in a browser's place."""

import pytest


def head(world, holder, path, *headers, **options):
    words = [word for header in headers for word in ("-H", header)]
    return world.get(holder, path, "-i", *words, **options).stdout


def test_the_bookmark_sets_a_strict_cookie_and_leaves_the_address_bar(world, alice):
    entrance = alice.bookmark.removeprefix(f"https://{alice.name}")
    reply = head(world, alice, f"{entrance}/a?b=c", "Sec-Fetch-Site: cross-site", cookie=False)
    assert f"refresh: 0; url=https://{alice.name}//a?b=c\n" in reply
    assert f"set-cookie: {alice.cookie}; Path=/; " in reply and "SameSite=Strict" in reply


def test_every_other_way_in_gets_one_refusal(world, alice):
    carol = world.cloud.register("library.test")
    seen = [len(each) for each in world.requests.values()]
    replies = {
        head(world, holder, path, *headers, cookie=cookie)
        for holder, other in ((alice, carol), (carol, alice))
        for path, headers, cookie in [
            ("/", [], False),
            ("/large", [f"Cookie: {other.cookie}"], False),
            ("/", ["Cookie: __Host-pacer="], False),
            (f"/.pacer/{other.cookie[13:]}/", [], True),
            ("/.pacer/", [], False),
            ("/style.css", ["Sec-Fetch-Site: same-site"], True),
            ("/missing", ["Sec-Fetch-Site: cross-site"], True),
            ("/socket", [f"Origin: https://{other.name}"], True),
            ("/", ["Origin: null"], True),
        ]
    }
    assert len(replies) == 1 and replies.pop().startswith("HTTP/2 403")
    assert [len(each) for each in world.requests.values()] == seen


def test_the_site_sees_its_own_name_and_the_browser_does_not(world, alice):
    own = f"https://{alice.name}"
    reply = head(world, alice, "/moved", f"Origin: {own}", f"Referer: {own}/from?x")
    seen = world.requests["clinic.test"][-1].headers
    assert (seen["Host"], seen["Origin"]) == ("clinic.test", "https://clinic.test")
    assert seen["Referer"] == "https://clinic.test/from?x"
    headers = reply.partition("\n\n")[0]
    assert "clinic" not in headers
    assert "set-cookie: session=1; Path=/\n" in headers
    assert f"link: <{own}/a>; rel=preconnect, </b>; rel=next\n" in headers
    assert "referrer-policy: same-origin\n" in headers


@pytest.mark.parametrize(
    ("location", "rest"),
    [
        ("http://WWW.Clinic.test:8080/a?b", "/a?b"),
        ("//clinic.test", ""),
        ("https://clinic.test?a", "?a"),
        ("https://clinic.test.other.test/", None),
        ("https://clinicxtest/", None),
        ("/go?url=https://clinic.test/", None),
    ],
)
def test_redirects_stay_on_the_pseudonym(world, alice, location, rest):
    expected = location if rest is None else f"https://{alice.name}{rest}"
    assert f"location: {expected}\n" in head(world, alice, "/moved", f"To: {location}")
