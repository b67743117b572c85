"""./dev bench [NAMES...]: runs the suites bench_NAME.py beside this file, or all of them."""

import argparse
import importlib
from pathlib import Path


def main() -> None:
    known = sorted(p.stem.removeprefix("bench_") for p in Path(__file__).parent.glob("bench_*.py"))
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of: {', '.join(known)}")
    names = parser.parse_args().names or known
    if unknown := set(names) - set(known):
        parser.error(f"no such suite: {', '.join(sorted(unknown))}")
    for name in names:
        print(f"\n== {name} ==", flush=True)
        importlib.import_module(f"bench_{name}").run()


if __name__ == "__main__":
    main()
