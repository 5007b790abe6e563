"""The commands. The exit status is 0 for success, 2 for bad input and 1 for a bug."""

import atexit
import gc
import io
import re
import sys
import warnings
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib.metadata import entry_points
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import workbench
from cv_schemes.errors import InputError, WorkbenchWarning
from workbench.cli.options import add_options, build_options, get_given_flags
from workbench.cli.table import table
from workbench.study.config import StudyConfig, get_flag_definitions

if TYPE_CHECKING:
    from workbench.results.base import Result
    from workbench.study import Study

ENTRY_POINT_GROUP = "workbench.commands"
PREDICTIONS_HEADER = re.compile(
    rb"row,predicted,(low,high|plausible),unlike_training(\n|,dissimilarity,|,\"?probability_)"
)
MAX_HEADER_BYTES = 100
# Five folds, and the fit to all rows.
DEFAULT_TASK_COUNT = 6
# A larger file is usually fitted on threads, and idle workers would only take memory.
MAX_SMALL_FILE_BYTES = 20_000_000
# Per command: the library function and the help text. Its own flags are its `StudyConfig` section.
STEPS = {
    "run": ("run", "Answer all four questions about a regression."),
    "schemes": ("compare_schemes", "Compare shuffled folds with each declared scheme."),
    "models": ("compare_models", "Compare models on the same folds and rows."),
    "refit": ("refit", "Search for a readable formula that recovers the missed fit."),
    "coefficients": ("coefficients", "Estimate the coefficients, with dependence-robust errors."),
    "effects": ("marginal_effects", "Give predicted values and marginal effects, also by group."),
    "folds": ("folds", "Export and draw the folds."),
    "forest": ("forest_tests", "Test which variables help a forest to predict."),
    "interaction": ("interaction", "Check whether an effect changes linearly with a moderator."),
    "holdout": ("open_holdout", "Score the units that --holdout sealed off."),
}


def run_step(config: StudyConfig, step: Callable[[Study], Result], **tables: Any) -> Result:
    """Build a study, run a step, save its result and print the summary.

    Parameters
    ----------
    config : StudyConfig
    step : callable
        Takes the `Study`, and returns a `Result`.
    **tables
        `table` and `edges`, as for `Study.from_config`.

    Returns
    -------
    Result
    """
    from workbench.execution.workers import count_jobs, get_worker_pool

    # First, so that the workers import the libraries while this process does.
    data = Path(config.data or "")
    if not (data.is_file() and data.stat().st_size > MAX_SMALL_FILE_BYTES):
        get_worker_pool().start_workers(min(count_jobs(config.jobs), DEFAULT_TASK_COUNT))

    from cv_schemes.setting_names import use_setting_formatter
    from model_zoo.threads import limit_threads
    from workbench.report.atomic_write import validate_output_directory
    from workbench.study.setting_names import format_flag, format_table_key

    output_directory = Path(config.out) if config.out else _find_unused_directory()
    validate_output_directory(output_directory)
    formatter = format_table_key if config.dependence else format_flag
    with (
        warnings.catch_warnings(record=True) as caught,
        limit_threads(),
        use_setting_formatter(formatter),
    ):
        study = config.build_study(**tables, progress=not config.quiet, cache=not config.no_cache)
        with closing(study.executor):
            result = step(study)
            messages = [str(w.message) for w in caught if w.category is WorkbenchWarning]
            result = replace(result, warnings=(*messages, *result.warnings))
            if not config.quiet:
                click.echo("Writing the report ...", err=True)
            result.save(output_directory)
    click.echo(result)
    click.echo(f"Report: {output_directory / 'report.html'}", err=True)
    return result


def _find_unused_directory() -> Path:
    names = chain(["results"], (f"results-{number}" for number in count(2)))
    return next(Path(name) for name in names if not Path(name).exists())


@add_options(build_options("reading"))
@click.command()
@click.argument("output_directory", metavar="DIR", type=click.Path(exists=True, file_okay=False))
@click.argument("newdata", type=click.Path(exists=True, dir_okay=False))
@click.option(
    "--out",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The CSV file to write. Default: standard output.",
)
@click.option(
    "--map",
    "map_path",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The map of rows with coordinates: PNG, SVG or PDF. Default: a PNG beside --out.",
)
@click.option(
    "--model",
    metavar="NAME",
    help="refit, benchmark or hypothesis. Default: refit, unless it was no better.",
)
@click.option("--level", default=0.95, help="Coverage of the prediction intervals. Default: 0.95.")
def predict(
    output_directory: str,
    newdata: str,
    out: Path | None,
    map_path: Path | None,
    model: str | None,
    level: float,
    **flags: Any,
) -> None:
    """Apply a saved model to new rows."""
    from workbench.report.atomic_write import create_staging_directory
    from workbench.report.tables import write_csv

    if out and out.exists() and not _is_replaceable(out):
        raise InputError(f"'{out}' exists and holds no predictions. Give --out a new file.")
    result = workbench.predict(
        output_directory, newdata, model=model, level=level, **get_given_flags(flags)
    )
    if out and "map" in result.attrs:
        map_path = map_path or out.with_name(f"{out.stem}-map.png")
    if map_path:
        from workbench.report.prediction_map import save_prediction_map

        save_prediction_map(result, map_path)
        result.attrs["notes"].append(f"Map: {map_path}")
    if out is None:
        result.to_csv(sys.stdout, index=False)
    else:
        out = out.resolve()
        out.parent.mkdir(parents=True, exist_ok=True)
        with create_staging_directory(out.parent) as staging:
            write_csv(result, staging / out.name)
            (staging / out.name).replace(out)
    click.echo("\n".join(result.attrs["notes"]), err=True)


def _is_replaceable(path: Path) -> bool:
    """Whether `path` is a regular file that is empty or holds earlier predictions."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        header = file.readline(MAX_HEADER_BYTES)
    return not header or bool(PREDICTIONS_HEADER.match(header))


@add_options([o for o in build_options("study") if o.name in ("metric", "by")])
@add_options(build_options("reading", "execution"))
@click.command()
@click.argument("directory", metavar="DIR", type=click.Path(exists=True, file_okay=False))
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
def score(directory: str, file: str, **flags: Any) -> None:
    """Score predictions made elsewhere on exported folds.

    DIR is the output of `workbench folds`. FILE has the columns row, split, predicted and
    optionally model, for the test rows of DIR/folds.csv. Reading options apply to FILE.
    """
    from workbench.reading import read
    from workbench.reading.options import as_list
    from workbench.study.provenance import require_unchanged_data

    config = StudyConfig.from_file(Path(directory) / "study.toml")
    require_unchanged_data(config)
    given = get_given_flags(flags)
    reading = {name: given.pop(name) for name in get_flag_definitions("reading") if name in given}
    reading["missing"] = as_list(reading.get("missing"))
    predictions = read(file, **reading)
    step = partial(workbench.score_predictions, predictions=predictions)
    run_step(config.replace_keys(given), step)


class CommandGroup(click.Group):
    """Finds other packages' commands on demand, and turns bad input into exit status 2."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        return super().main(*args, **kwargs)

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *entry_points(group=ENTRY_POINT_GROUP).names})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in self.commands:
            return self.commands[cmd_name]
        points = entry_points(group=ENTRY_POINT_GROUP, name=cmd_name)
        return next((point.load() for point in points), None)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except InputError as error:
            click.echo(f"Error: {error}", err=True)
        except BrokenPipeError:  # As under `| head`. Click ends quietly.
            raise
        except OSError as error:
            click.echo(f"Error: {error}. Check the path, its permissions and free space.", err=True)
        except KeyboardInterrupt:
            click.echo("\nStopped. Run the same command to resume.", err=True)
            ctx.exit(130)
        ctx.exit(2)


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="honest-workbench")
def main() -> None:
    """Validate and improve a regression whose rows are not independent.

    \b
    workbench case run gapminder
    workbench run pupils.csv -f "score ~ age + ses" --group school
    """
    # The libraries' millions of objects live to the end. Scanning them often, and once more at
    # exit, would take a tenth of a small study's time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _get_step_arguments(step: str, config: StudyConfig) -> dict[str, Any]:
    """The keyword arguments of a step's function."""
    from workbench.reading.options import as_list

    options = config.get_sections(step)
    if (sets := config.features) is not None and step == "forest":
        options["features"] = list(map(as_list, [sets] if isinstance(sets, str) else sets))
    if step == "interaction" and not {"treatment", "moderator"} <= set(options):
        raise InputError("An interaction needs both --treatment and --moderator. Add them.")
    return options


def _apply_flags(config: StudyConfig, flags: dict[str, Any], step: str) -> StudyConfig:
    """Override `config` with `flags`. Each of -f and --outcome replaces a study file's other."""
    if "formula" in flags:
        config = replace(config, outcome=None, model=None)
    elif "outcome" in flags:
        config = replace(config, formula=None)
    config = config.replace_keys(flags)
    if "features" in flags and config.formula is not None and step != "forest":
        raise InputError("--features goes with --outcome. A formula names its own predictors.")
    return config


def _call_step(function: str, options: dict[str, Any], study: Study) -> Result:
    result = getattr(workbench, function)(study, **options)
    if function != "coefficients":
        return result
    # `workbench table` reads the held-out score from the output directory.
    from workbench.steps.pipeline import add_scores

    return add_scores(result)


def _add_step(name: str, function: str, text: str) -> None:
    @add_options(build_options(name, "study", "dependence", "reading", "execution"))
    @main.command(name, help=f"{text}\n\nDATA is a table, or a study file that flags override.")
    @click.argument("data", type=click.Path(exists=True, dir_okay=False))
    def command(data: str, **flags: Any) -> None:
        is_study_file = Path(data).suffix.lower() == ".toml"
        config = StudyConfig.from_file(data) if is_study_file else StudyConfig(data=data)
        config = _apply_flags(config, get_given_flags(flags), name)
        options = _get_step_arguments(name, config)
        if name == "forest" and "features" in get_given_flags(flags) and config.model is None:
            config = replace(config, features=None)  # They are tested, and select no predictors.
        run_step(config, partial(_call_step, function, options))


for _name, _step in STEPS.items():
    _add_step(_name, *_step)
main.add_command(predict)
main.add_command(score)
main.add_command(table)
