"""Copies a binary and the shared libraries that it needs, so that they work anywhere together.

Usage: bundle.py PATCHELF BINARY COPY LIBRARY_DIRECTORY PATH_FROM_COPY_TO_LIBRARIES
"""

import hashlib
import re
import shutil
import subprocess
import sys
from pathlib import Path

# Every Linux system has these, and a process must have only one of each.
SYSTEM = re.compile(r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+))\.so")


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def libraries_of(binary: Path) -> dict[str, Path]:
    needed = re.findall(r"^\s*(\S+) => (.+?)(?: \(0x\w+\))?$", output_of("ldd", binary), re.M)
    return {name: Path(path) for name, path in needed if not SYSTEM.match(name)}


def private_name(name: str, library: Path) -> str:
    """The loader would take any library of the same name that the process has loaded already."""
    digest = hashlib.sha256(library.read_bytes()).hexdigest()[:8]
    return name.replace(".so", f"-{digest}.so", 1)


def bundle(patchelf: str, binary: Path, copy: Path, directory: Path, way: str) -> None:
    libraries = libraries_of(binary)
    names = {name: private_name(name, library) for name, library in libraries.items()}

    def relink(original: Path, relinked: Path, search_path: str) -> None:
        shutil.copyfile(original, relinked)
        relinked.chmod(0o755)
        for old, new in names.items():
            output_of(patchelf, "--replace-needed", old, new, relinked)
        output_of(patchelf, "--force-rpath", "--set-rpath", search_path, relinked)

    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for name, library in libraries.items():
        relink(library, directory / names[name], "$ORIGIN")
        output_of(patchelf, "--set-soname", names[name], directory / names[name])
    relink(binary, copy, f"$ORIGIN/{way}")


if __name__ == "__main__":
    bundle(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), Path(sys.argv[4]), sys.argv[5])
