"""Load from wrk, and tunnels that log it. For benchmarks."""

import json
import subprocess
from urllib.parse import quote

from .tunnel import Tunnel, pacer

SCRIPT = """
local paths, turn = {%s}, 0
function request()
  turn = turn + 7919
  return wrk.format("GET", paths[turn %% #paths + 1], {["Accept-Encoding"] = "gzip"})
end
function done(run, latency)
  local e = run.errors
  print(string.format('{"rate": %%f, "median_ms": %%f, "p99_ms": %%f, "errors": %%d}',
    run.requests * 1e6 / run.duration, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    e.connect + e.read + e.write + e.status + e.timeout))
end
"""


def run_pacer(*words):
    done = pacer(*words)
    if done.returncode:
        raise SystemExit(done.stderr)
    return done.stdout


def wrk(folder, port, names, connections, seconds):
    """Fetch the names in turn over HTTPS. Returns rate, median_ms, p99_ms and errors."""
    script = folder / "wrk.lua"
    script.write_text(SCRIPT % ", ".join(f'"/{quote(name)}"' for name in names))
    flags = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"-s{script}"]
    printed = subprocess.check_output(["wrk", *flags, f"https://127.0.0.1:{port}"], text=True)
    return json.loads(printed.splitlines()[-1])


def logs(folder):
    return folder / "events.log", folder / "client.log"


def logged_tunnel(folder, web, *shape):
    """A tunnel whose ends append to logs(folder)."""
    server, client = (["--log", log] for log in logs(folder))
    return Tunnel(folder, web.https, *shape, *server, client_flags=client)
