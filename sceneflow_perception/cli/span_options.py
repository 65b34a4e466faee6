"""The flags that choose a part of a recording."""

import argparse

from sceneflow_perception.io.span import WHOLE, Span


def add_span_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--start", type=float, default=WHOLE.start, metavar="S", help="skip this many seconds")
    parser.add_argument("--duration", type=float, default=WHOLE.duration, metavar="S", help="stop after this many")


def span_from(arguments: argparse.Namespace) -> Span:
    return Span(arguments.start, arguments.duration)
