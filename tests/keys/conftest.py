import json
import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path
from types import SimpleNamespace

import pytest

from pacer.keycentre import admin, lab
from pacer.keycentre.client import Client
from pacer.keycentre.messages import Lease
from pacer.keycentre.node import agent
from pacer.keycentre.node.tpm import Tpm
from pacer.keycentre.records import policies
from pacer.service.web import Refusal


@pytest.fixture(scope="session")
def chips(tmp_path_factory):
    """Two TPMs as they left the factory."""
    folder = tmp_path_factory.mktemp("chips")
    factory = lab.Factory(folder / "factory")
    return SimpleNamespace(factory=factory, states=[factory.make(folder / n) for n in "ab"])


class Member:
    """A node with no agent: the test takes each step itself."""

    def __init__(self, stack, host, node):
        self.host, self.node = host, node
        self.tpm = stack.enter_context(closing(Tpm(host.tcti)))
        self.centre = stack.enter_context(closing(Client(node.centre)))
        membership = agent.join(node, self.tpm)
        self.credential, self.keys = membership.credential, self.tpm.derive(membership.salt)
        self.id = json.loads(self.credential.body)["id"]

    def evidence(self, keys=None, session=bytes(32)):
        return agent.attest(self.centre, self.tpm, keys or self.keys, self.credential, session, [])

    def present(self, evidence=None):
        """The check that fails, or None."""
        try:
            self.centre.call("lease", evidence or self.evidence(), Lease)
        except Refusal as refusal:
            return refusal.check


class World:
    def __init__(self, stack, chips):
        # A short path, for the sake of Unix sockets.
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="keys-")))
        self.stack, self.chips = stack, chips

    def home(self, name="home", **options):
        return lab.Home(self.stack, self.folder / name, [self.chips.factory.issuer], **options)

    def host(self, number, state=None):
        folder = self.folder / f"edge{number}"
        state = shutil.copytree(state or self.chips.states[number], folder / "chip")
        return lab.Host(self.stack, folder, state)

    def member(self, home, number, group="edge"):
        host = self.host(number)
        node = host.configure(admin.invite(home.records, f"edge{number}", group, None))
        return Member(self.stack, host, node)

    def node(self, home, number, group="edge", env={}, **settings):  # noqa: B006
        """A host whose agent runs."""
        host = self.host(number)
        host.configure(admin.invite(home.records, f"edge{number}", group, None), **settings)
        host.start(env)
        return host

    def fresh_policy(self, home):
        """Make v1 the measurements of a TPM that has just started, with no node's help."""
        with home.records.writing() as db:
            pcrs = dict.fromkeys(map(str, home.records.home.pcrs), "00" * 32)
            db.execute(policies.insert().values(name="v1", pcrs=pcrs))

    def lease(self, home, name, key, store="process", groups=("edge",)):
        """Add a TLS key and grant it under v1. Returns its certificate."""
        pair = home.add(name, key)
        for group in groups:
            admin.grant(home.records, name, group, ["v1"], store)
        return pair.certificate

    def nginx(self, host, *names):
        host.wait_for(*names)
        sites = {name: host.site(name) for name in names}
        return lab.nginx(self.stack, host.folder / "web", sites, host.environment)


@pytest.fixture
def world(chips):
    with ExitStack() as stack:
        yield World(stack, chips)


@pytest.fixture(scope="module")
def lasting_world(chips):
    with ExitStack() as stack:
        yield World(stack, chips)
