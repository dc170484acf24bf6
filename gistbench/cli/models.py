"""`gistbench models`: list the named models, describe one, or convert weights from elsewhere."""

import argparse
import json
import logging
import tomllib
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gistbench._errors import UserError
from gistbench.cli.arguments import chance

logger = logging.getLogger(__name__)


def _size(text: str) -> dict[str, Any]:
    with suppress(tomllib.TOMLDecodeError):
        if isinstance(sizes := tomllib.loads(text).get("sizes"), dict):
            return sizes
    raise argparse.ArgumentTypeError(f"{text!r} is not sizes.NAME=VALUE in TOML, where text has quotes")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(action=_list)
    actions = parser.add_subparsers(metavar="ACTION")
    actions.add_parser("list", help="the models that have a name (the default)", allow_abbrev=False)
    show = actions.add_parser("show", help="a model's sizes and provenance, as JSON", allow_abbrev=False)
    show.add_argument("model", metavar="MODEL", help="a model's name, a checkpoint's path, or a blend A+B")
    show.set_defaults(action=_show)
    convert = actions.add_parser(
        "import", help="convert a state_dict, or a TabICLv2, TabSwift or TabPFN-2.5 checkpoint", allow_abbrev=False
    )
    convert.add_argument("file", type=Path, metavar="FILE", help="the weights, as torch.save wrote them")
    convert.add_argument("--arch", metavar="FILE.py:CLASS", help="the network, for a plain state_dict")
    convert.add_argument(
        "--set", type=_size, action="append", default=[], metavar="sizes.NAME=VALUE", help="its arguments; repeat"
    )
    convert.add_argument(
        "--regression-share", type=chance, metavar="P", help="of the tasks that it was trained on (default: 0)"
    )
    convert.add_argument(
        "--output", type=Path, metavar="FILE", help="where to write it (default: its name with .safetensors, here)"
    )
    convert.set_defaults(action=_import)


def run(args: argparse.Namespace) -> int:
    args.action(args)
    return 0


def _list(args: argparse.Namespace) -> None:
    from gistbench.models.card import count_parameters, read_card
    from gistbench.models.catalogue import DEFAULT_MODEL, locate_checkpoint, shipped_models
    from gistbench.models.released import RELEASES, cached_path

    rows = [("name", "arch", "arm", "parameters", "weights")]
    for name in shipped_models():
        path = locate_checkpoint(name)
        card = read_card(path)
        rows.append((name, card.arch, card.arm or "-", f"{count_parameters(path):,}", "shipped"))
    for name, release in RELEASES.items():
        if (path := cached_path(name)).is_file():
            rows.append((name, release.arch, "-", f"{count_parameters(path):,}", f"fetched from {release.repository}"))
        else:
            rows.append((name, release.arch, "-", "-", f"fetched on first use from {release.repository}"))
    width = max(len(row[0]) for row in rows)
    for name, arch, arm, size, source in rows:
        print(f"{name:{width}}  {arch:8}  {arm:7}  {size:>10}  {source}")
    logger.info("The default is the blend %s. The shipped models are far smaller than the paper's.", DEFAULT_MODEL)


def _show(args: argparse.Namespace) -> None:
    from gistbench.models.card import count_parameters, read_card
    from gistbench.models.catalogue import blend_parts, locate_checkpoint

    # The cards first, since reading one names what is wrong with a file.
    cards = [(path, read_card(path)) for path in map(locate_checkpoint, blend_parts(args.model))]
    shown = [{"path": str(path), "parameters": count_parameters(path), **asdict(card)} for path, card in cards]
    blend = {"parameters": sum(part["parameters"] for part in shown), "parts": shown}
    print(json.dumps(blend if len(shown) > 1 else shown[0], indent=2))


def _import(args: argparse.Namespace) -> None:
    from gistbench.models.architectures import find_architecture
    from gistbench.models.checkpoint import save_checkpoint
    from gistbench.models.conversion import adopt, convert

    if args.arch:
        sizes = {name: value for given in args.set for name, value in given.items()}
        network, card = adopt(args.file.expanduser(), find_architecture(args.arch), sizes, args.regression_share)
    elif args.set or args.regression_share is not None:
        raise UserError("--set and --regression-share describe a plain state_dict. Give its network too, with --arch.")
    else:
        network, card = convert(args.file.expanduser())
    output = (args.output or Path(f"{args.file.stem}.safetensors")).expanduser()
    if output.exists():
        raise UserError(f"{output} already exists. Name a new file with --output.")
    save_checkpoint(output, network, card)
    if card.code:
        logger.info("A checkpoint never imports code: add --arch %s wherever you use it.", args.arch)
    if card.arch == "tabpfn" and not args.arch:
        logger.warning("The licence of TabPFN's weights also covers this copy, and forbids most uses.")
    print(output)
