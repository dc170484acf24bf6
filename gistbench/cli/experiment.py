"""`gistbench experiment`: tell whether a change helped."""

import argparse
import logging
import shlex
import time

from gistbench.cli import report
from gistbench.cli.arguments import count, duration, seed
from gistbench.cli.benchmark_arguments import add_task_argument
from gistbench.cli.documents import (
    FORMATS,
    add_document_arguments,
    chosen_output,
    require_packages,
    user_path,
)

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "arms", nargs="+", metavar="ARM", help="hard, gist, channel or LABEL=FILE.py:FUNCTION; the first is the control"
    )
    varied = (
        "a variant for each value: of a recipe's setting, arch, loss, beta, arm.NAME or loss.NAME; repeat to cross them"
    )
    add("--vary", nargs="+", action="extend", default=[], metavar="NAME=A,B", help=varied)
    add("--one-at-a-time", action="store_true", help="change each varied setting alone, in place of crossing them")
    add("--minutes", type=duration, default=30, metavar="M", help="the most that the command may take (default: 30)")
    add("--seeds", type=count, metavar="N", help="seeds of each variant; raise it later to add more (default: by time)")
    add("--first-seed", type=seed, default=0, metavar="S", help="to confirm a finding on fresh seeds (default: 0)")
    add("--arch", help="petrel (the default), swiftlet, tabswift, tabicl, tabpfn or FILE.py:CLASS")
    add("--init", metavar="MODEL", help="branch every variant from this model, and not from scratch")
    add("--set", action="append", default=[], metavar="NAME=VALUE", help="a setting for all, as in steps=500; repeat")
    suites = "screen (the default), starter, probes, synthetic, or a suite that has been fetched"
    add("--suite", nargs="+", action="extend", default=[], metavar="S", help=suites)
    add_task_argument(parser)
    add("--splits", type=count, metavar="N", help="score the first N splits of each dataset (default: by time)")
    add("--milestones", type=seed, metavar="N", help="earlier points of each learning curve (default: 2 to 4)")
    add("--out", type=user_path, metavar="DIR", help="its folder; one there is resumed (default: in experiments/)")

    add = parser.add_argument_group("running").add_argument
    add("--jobs", type=count, metavar="N", help="models that train at once (default: one a core, or four a GPU)")
    add("--device", default="auto", metavar="D", help="auto (the default: all GPUs, if there are any), cpu, cuda, ...")
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster: HOST:PORT, or auto")

    add = parser.add_argument
    add("--metric", choices=["auc", "log-loss"], help="what judges binary datasets (default: log-loss)")
    add_document_arguments(parser, report.TABLES, list(FORMATS))


def run(args: argparse.Namespace) -> int:
    started = time.monotonic()
    style, tables = chosen_output(args, list(FORMATS))
    require_packages("prior", "training", "analysis")
    from gistbench.experiment.settings import read_changes, read_variations

    vary, settings = read_variations(args.vary), read_changes(args.set) | ({"arch": args.arch} if args.arch else {})
    from analysis.report.contents import paper_tables
    from gistbench.experiment.budget import Wishes
    from gistbench.experiment.conduct import Means, conduct
    from gistbench.experiment.variants import Question

    findings = conduct(
        Question(args.arms, vary, settings, args.init, args.task, args.one_at_a_time, args.first_seed),
        Means(args.minutes, started, args.jobs, args.ray, args.device),
        Wishes(args.seeds, args.splits, args.milestones),
        args.suite,
        args.out,
        args.metric,
        command=shlex.join(["gistbench", *args.argv]),
    )
    if findings.study is None and style in ("csv", "latex", "html"):
        logger.error("There is no table to write.\n%s", findings)
        return 1
    if findings.study is not None and not tables:
        tables = paper_tables(findings.study) if style == "latex" else ["paired"] * (style == "csv")
    report.write_report(findings.document(tables, style == "html"), findings.study, style, args.output)
    if findings.study is not None:
        if args.figures:
            report.save_figures(findings.study, args.figures)
        command = shlex.join(["gistbench", "report", "--results", str(findings.folder)])
        logger.info("For these verdicts again, other tables, or a page with figures: %s", command)
    return int(findings.has_faults)
