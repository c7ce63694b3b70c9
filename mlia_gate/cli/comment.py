"""Post the reports' verdict on the pull request, or update the earlier comment."""

import argparse

from mlia_gate.github import comment, draft
from mlia_gate.report import stored


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("reports", nargs="+", metavar="JSON", help="a report, or all shards of one")
    parser.add_argument(
        "--id", default="", help="keep a separate comment under this name, as for a matrix job"
    )
    parser.add_argument(
        "--when",
        choices=("always", "on-change"),
        default="always",
        help="on-change starts a comment only if the gate fails or a model changed "
        "(default: always)",
    )
    parser.add_argument("--template", metavar="FILE", help="a Jinja template for the comment")
    parser.add_argument(
        "--author",
        default="",
        metavar="LOGIN",
        help="with a GitHub App's token, the name that it posts under, such as my-app[bot]",
    )


def run(args: argparse.Namespace) -> int:
    report = stored.load(args.reports)
    comment.post(draft.of(report, args.id, args.when, args.template), args.author)
    return 0
