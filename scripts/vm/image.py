"""Debian's kernels, and initramfs images that hold this machine's programs at their own paths."""

import compileall
import importlib.util
import lzma
import os
import re
import shutil
import stat
import subprocess
import sysconfig
from collections.abc import Collection
from pathlib import Path
from typing import BinaryIO, NamedTuple

HERE = Path(__file__).resolve().parent
CHECKOUT = HERE.parent.parent
SEARCH_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
# Every megabyte costs boot time, and Pacer imports none of these.
UNUSED_PYTHON = {
    *("asyncio", "distutils", "ensurepip", "idlelib", "lib2to3", "pydoc_data", "sqlite3"),
    *("test", "tkinter", "turtledemo", "unittest", "venv", "xmlrpc"),
    f"config-{sysconfig.get_python_version()}-x86_64-linux-gnu",
}


def fetch(*what: str) -> Path:
    """The folder that scripts/vm/fetch unpacks `what` into."""
    return Path(subprocess.check_output([HERE / "fetch", *what], text=True).strip())


class Kernel:
    """Debian's current kernel of a series, "6.1" or "6.12"."""

    def __init__(self, series: str) -> None:
        self.root = fetch("kernel", series)
        self.release = (self.root / "release").read_text().strip()
        self.elf = self.root / "vmlinux"
        self.build = self.root / "build"

    def module_files(self, name: str) -> list[Path]:
        """The module and those it needs, in loading order. Empty if it is built in."""
        modprobe = shutil.which("modprobe", path=SEARCH_PATH) or "modprobe"
        lines = subprocess.check_output(
            [modprobe, "-C", os.devnull, "-d", self.root, "-S", self.release, "-D", name], text=True
        )
        return [Path(path) for path in re.findall(r"^insmod (\S+)", lines, re.MULTILINE)]


class Entry(NamedTuple):
    mode: int
    content: bytes | Path = b""
    mtime: int = 0


class Image:
    """An initramfs: busybox, the users root and www-data, and whatever is added."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.entries: dict[str, Entry] = {}
        self.modules: list[str] = []
        for name in ("bin", "sbin", "lib", "lib64"):
            self.entries[f"/usr/{name}"] = Entry(stat.S_IFDIR | 0o755)
            self.add_link(f"/{name}", f"usr/{name}")
        self.add_programs("busybox")
        self.add_file(HERE / "init", "/init")
        self.add_text(
            "/etc/passwd",
            "root:x:0:0::/root:/bin/sh\nwww-data:x:33:33::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n",
        )
        self.add_text("/etc/group", "root:x:0:\nwww-data:x:33:\nnogroup:x:65534:\n")
        self.add_text("/etc/hosts", "127.0.0.1 localhost\n")

    def _add(self, path: str | Path, entry: Entry) -> None:
        self.entries[re.sub(r"^/(s?bin|lib|lib64)/", r"/usr/\1/", os.path.normpath(path))] = entry

    def add_text(self, path: str | Path, text: str | bytes, mode: int = 0o644) -> None:
        content = text.encode() if isinstance(text, str) else text
        self._add(path, Entry(stat.S_IFREG | mode, content))

    def add_link(self, path: str | Path, target: str | Path) -> None:
        self._add(path, Entry(stat.S_IFLNK | 0o777, os.fsencode(target)))

    def add_file(self, source: str | Path, path: str | Path | None = None) -> None:
        status = os.stat(source)
        self._add(path or source, Entry(status.st_mode, Path(source), int(status.st_mtime)))

    def add_tree(
        self, source: str | Path, path: str | Path | None = None, skip: Collection[str] = ()
    ) -> None:
        """A folder, less the files and folders named in `skip`. Links are followed."""
        for child in Path(source).iterdir():
            if child.name not in skip and child.exists():
                if child.is_dir():
                    self.add_tree(child, Path(path or source, child.name), skip)
                else:
                    self.add_file(child, Path(path or source, child.name))

    def add_binary(
        self, source: str | Path, path: str | Path | None = None, libraries: Path | None = None
    ) -> None:
        """A program or library, with those it needs. Any from `libraries` go to /usr/lib."""
        self.add_file(source, path)
        environment = {"LD_LIBRARY_PATH": str(libraries or ""), "PATH": SEARCH_PATH}
        needs = subprocess.run(["ldd", source], env=environment, capture_output=True, text=True)
        if "not found" in needs.stdout:
            raise FileNotFoundError(f"{source} lacks a library:\n{needs.stdout}")
        for library in map(Path, re.findall(r"(/\S+) \(0x", needs.stdout)):
            unpacked = library.parent == libraries
            self.add_file(library, Path("/usr/lib", library.name) if unpacked else library)

    def add_programs(self, *names: str) -> None:
        """Programs that Debian packages have installed here."""
        for name in names:
            source = shutil.which(name, path=SEARCH_PATH)
            if not source:
                raise FileNotFoundError(f"{name} is not installed")
            self.add_binary(source)

    def load_modules(self, *names: str) -> None:
        """Have the kernel's own modules loaded at boot."""
        for file in (file for name in names for file in self.kernel.module_files(name)):
            path = f"/modules/{file.name.removesuffix('.xz')}"
            if path not in self.modules:
                self.modules.append(path)
                content = file.read_bytes()
                self.add_text(path, lzma.decompress(content) if file.suffix == ".xz" else content)

    def add_pacer(self) -> None:
        """Python's standard library, and the checkout's `pacer` with its binaries. No NumPy."""
        library = Path(sysconfig.get_path("stdlib"))
        self.add_programs("python3")
        self.add_tree(library, skip=UNUSED_PYTHON)
        for extension in library.glob("lib-dynload/*.so"):
            if not extension.name.startswith(("_curses", "_dbm", "_sqlite3", "nis", "readline")):
                self.add_binary(extension)

        package = Path("/usr/lib/python3/dist-packages/pacer")
        for name in ("charset_normalizer", "tomlkit"):
            [folder] = map(Path, importlib.util.find_spec(name).submodule_search_locations)
            # Their compiled parts only add speed.
            compiled = [file.name for file in folder.glob("*.so")]
            self.add_tree(folder, package.with_name(name), skip=compiled)
        compileall.compile_dir(CHECKOUT / "python/pacer", quiet=1)
        self.add_tree(CHECKOUT / "python/pacer", package, skip={"_native"})
        for file in (CHECKOUT / "python/pacer/_native").iterdir():
            is_product = file.is_file() and not re.search("test|sim|fuzz|bench", file.name)
            if is_product and os.access(file, os.X_OK):
                self.add_binary(file, package / "_native" / file.name)
        self.add_text("/usr/bin/pacer", '#!/bin/sh\nexec python3 -m pacer "$@"\n', 0o755)

    def write(self, path: Path) -> Path:
        """As an uncompressed newc archive, which is the quickest to unpack under emulation."""
        self.add_text("/etc/modules", "".join(f"{module}\n" for module in self.modules))
        folders = {str(parent) for name in self.entries for parent in Path(name).parents[:-1]}
        entries = dict.fromkeys(folders, Entry(stat.S_IFDIR | 0o755)) | self.entries
        with path.open("wb") as archive:
            for name, entry in sorted(entries.items()):
                _write_member(archive, name[1:], entry)
            _write_member(archive, "TRAILER!!!", Entry(0))
        return path


def _write_member(archive: BinaryIO, name: str, entry: Entry) -> None:
    content = entry.content.read_bytes() if isinstance(entry.content, Path) else entry.content
    encoded = os.fsencode(name) + b"\0"
    fields = (0, entry.mode, 0, 0, 1, entry.mtime, len(content), 0, 0, 0, 0, len(encoded), 0)
    for piece in (b"070701" + b"%08x" * 13 % fields + encoded, content):
        archive.write(piece + bytes(-len(piece) % 4))
