"""`pointmda run`."""

from argparse import Namespace

from ..training import run


def main(args: Namespace) -> None:
    run(args.cfg, args.remainder)
