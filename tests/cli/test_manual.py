"""The manual's examples load, and it leaves no setting or departure out."""

import re
from pathlib import Path

from pacer import config
from pacer.abi import counters
from pacer.config import schedule, settings
from pacer.lab.tunnel import Identities, make_key

MANUAL = Path(__file__).parents[2] / "Documentation"


def example(page):
    return re.search(r"```toml\n(.*?)```", (MANUAL / page).read_text(), re.DOTALL)[1]


def unmentioned(page, names):
    return [name for name in names if f"`{name}`" not in (MANUAL / page).read_text()]


def test_examples(tmp_path):
    (tmp_path / "site.toml").write_text(example("schedules.md"))
    (tmp_path / "pacer.toml").write_text(example("configuration.md"))
    for name in ("app", "alice", "cache"):
        make_key(tmp_path / f"{name}.key")
    [site] = config.load(tmp_path / "pacer.toml").schedules
    assert (site.default, site.capacity(7)) == (schedule.Timing(), 98_496)


def test_the_example_of_identities(tmp_path):
    (tmp_path / "pacer.toml").write_text(example("identities.md"))
    Identities(tmp_path)
    host = config.load(tmp_path / "pacer.toml").host
    assert [group.shape for group in host.groups] == ["fast", "slow"]
    keys = settings.names(settings.Handshake) + settings.names(settings.Admission)
    assert unmentioned("identities.md", keys) == []


def test_nothing_is_left_out():
    keys = settings.names(settings.Engine) + settings.names(settings.Terms)
    assert unmentioned("configuration.md", keys) == []
    assert unmentioned("commands.md", [counter.name for counter in counters.DEPARTURES]) == []
    assert unmentioned("commands.md", [counter.name for counter in counters.RESETS]) == []
