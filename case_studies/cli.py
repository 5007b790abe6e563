"""`workbench case`, which the main command finds through an entry point."""

from typing import Any

import click

from case_studies.catalogue import CASES
from cv_schemes.errors import require_names
from workbench.cli.options import EXECUTION_OPTIONS, add_options, get_given_flags


@click.group()
def case() -> None:
    """Run a worked study on public or simulated data."""


@case.command("list")
def list_cases() -> None:
    """Name the cases."""
    width = max(map(len, CASES)) + 2
    for name, entry in CASES.items():
        click.echo(f"{name + ' *' * entry.requires_download:{width}}  {entry.question}")
    click.echo("\n* Downloads its data once, unless the directory in WORKBENCH_DATA holds it.")


@add_options(EXECUTION_OPTIONS)
@case.command("run")
@click.argument("name")
def run_named_case(name: str, **flags: Any) -> None:
    """Run the case NAME, and save its report."""
    require_names([name], CASES, "case")
    from case_studies.runner import run_case

    run_case(name, get_given_flags(flags))
    click.echo(f"Data: {CASES[name].credit}.", err=True)
