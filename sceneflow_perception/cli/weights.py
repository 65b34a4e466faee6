"""`sceneflow weights`: list, fetch or import weight files."""

import argparse
from pathlib import Path

from sceneflow_perception.networks.weights import store
from sceneflow_perception.networks.weights.catalogue import CATALOGUE
from sceneflow_perception.networks.weights.description import read_description


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(metavar="ACTION", required=True)
    actions.add_parser("list", help="show installed and published weights").set_defaults(action=_list)

    fetch = actions.add_parser("fetch", help="download, check and install the authors' weights")
    fetch.add_argument("name", choices=CATALOGUE, metavar="NAME", help=f"one of {', '.join(CATALOGUE)}")
    fetch.add_argument("--url", help="a mirror to download the file from")
    fetch.set_defaults(action=_fetch)

    add = actions.add_parser("import", help="check and install a file that you have")
    add.add_argument("file", type=Path, metavar="FILE", help="the authors' checkpoint, or safetensors from training")
    add.add_argument("--name", help="what to install it as (default: after its network and file name)")
    add.set_defaults(action=_import)

    for action in (fetch, add):
        action.add_argument("--force", action="store_true", help="replace installed weights of that name")


def main(arguments: argparse.Namespace) -> None:
    arguments.action(arguments)


def _list(_: argparse.Namespace) -> None:
    installed = store.installed()
    defaults = {description.network: path for path, description in reversed(installed.items())}
    print(f"Weights are installed in {store.folder()}")
    if shipped := read_description(store.SHIPPED):
        print(f"\n{store.SHIPPED.stem}: part of the package")
        _show(network=shipped.network, source=shipped.source, licence=shipped.licence)
    for path, description in installed.items():
        default = f", the default for {description.network}" if path in defaults.values() else ""
        print(f"\n{path.stem}: installed{default}")
        _show(network=description.network, source=description.source, licence=description.licence)
    for entry in CATALOGUE.values():
        if store.path_of(entry.name) not in installed:
            print(f"\n{entry.name}: not installed")
            _show(network=entry.network, training=entry.trained_on, source=entry.url, licence=entry.licence)


def _fetch(arguments: argparse.Namespace) -> None:
    entry = CATALOGUE[arguments.name]
    if store.path_of(entry.name) in store.installed() and not arguments.force:
        print(f"{entry.name} is already installed; pass --force to download it again")
        return
    from sceneflow_perception.networks.weights import install  # brings in torch, which `list` does without

    print(f"Fetching {entry.name}")
    _show(source=arguments.url or entry.url, licence=entry.licence)
    print(f"Installed {entry.name} at {install.fetch(entry, arguments.url, force=arguments.force)}")


def _import(arguments: argparse.Namespace) -> None:
    from sceneflow_perception.networks.weights import install

    path = install.import_file(store.locate(arguments.file), arguments.name, force=arguments.force)
    description = store.installed()[path]
    print(f"Installed {path.stem} at {path}")
    _show(network=description.network, source=description.source, licence=description.licence)


def _show(**facts: str) -> None:
    for name, value in facts.items():
        print(f"  {name:9}{value}", flush=True)
