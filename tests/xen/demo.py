"""`make demo-xen`: HyPace in Xen, step by step, under emulation."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from pacer.lab.tunnel import make_key
from xen.rig import (
    HYPACE,
    LARGE,
    PAGES,
    SLOW,
    SMALL,
    Site,
    boot_host,
    hypace_lines,
    read_capture,
    tenant_image,
)

PORT = 4500


def step(text):
    print(f"\n== {text}")


def show(shell, prompt, command):
    print(f"{prompt}# {command}\n{shell.attempt(command).output}", end="")


def visit(site):
    step("curl, out here, fetches two pages of each class. At Xen's NIC, their flows take:")
    print(f"{'page':<32}{'class':>6}{'bytes':>9}{'cells up':>10}{'cells down':>12}")
    for each in (SMALL, LARGE):
        for page in PAGES[each]:
            up, down = (sum(part.cells for part in way) for way in site.visit(page))
            print(f"{Path(page.path).name:<32}{each.id:>6}{len(page.body):>9}{up:>10}{down:>12}")
    sizes = sorted({frame.size for frame in read_capture(site.host) if frame.port})
    print(f"Sizes of all datagrams so far: {sizes}")

    step("The guest is paused in mid-reply. It is Xen that sends, so the cells go on.")
    count, gap = site.fetch_across_a_pause()
    print(
        f"{count} cells left while it was paused, {gap * 1e3:.1f} ms apart; the schedule says "
        f"{SLOW.spacing * 1e3:.0f} ms. After `xl unpause` the page arrived whole."
    )

    step("The link loses 3% of its packets.")
    site.relay.loss = 0.03
    site.fetch(PAGES[LARGE][1])
    print(f"{site.relay.dropped} were lost, and the page arrived whole.")


def main(folder):
    key = make_key(folder / "client.key")
    step(f"Booting Xen in QEMU, which takes a minute, with\n   {HYPACE}")
    with boot_host(folder, {"tenant": tenant_image("6.12", key)}, udp=[PORT]) as host:
        print("\n".join(f"(XEN) HyPace: {line}" for line in hypace_lines(host)))

        step("A guest boots Debian's kernel, loads gpace.ko and starts nginx.")
        guest = host.start_guest("web", "tenant")
        guest.wait_for_boot()
        with Site(host, guest, "web", PORT, key) as site:
            show(guest, "guest", site.serve)

            step("The provider allows it, and it tries again.")
            show(host, "dom0", f"hypacectl allow web --ports {PORT} --cells 16")
            site.open()
            show(guest, "guest", "pacer status")
            show(host, "dom0", "hypacectl list")
            visit(site)

            step("The provider's view. Under emulation, its timing says nothing of real hardware.")
            show(host, "dom0", "hypacectl counters")
            step("Destroying the guest ends its grant and frees its engine.")
            show(host, "dom0", "xl destroy web; hypacectl list")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    with TemporaryDirectory(prefix="pacer-demo-xen-") as name:
        main(Path(name))
