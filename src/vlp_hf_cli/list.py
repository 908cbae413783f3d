"""List the shipped recipes and studies, and the models that need no training."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> dict[str, dict[str, str]]:
    from vlp_hf.commands.catalog import catalog

    return catalog()


def show(sections: dict[str, dict[str, str]]) -> str:
    width = max(len(name) for entries in sections.values() for name in entries)
    return "\n\n".join(
        "\n".join([title.capitalize(), *(f"  {name:<{width}}  {about}" for name, about in entries.items())])
        for title, entries in sections.items()
    )
