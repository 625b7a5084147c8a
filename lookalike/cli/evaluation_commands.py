"""The commands `evaluate`, `tune` and `reproduce`.

Their docstrings are their help texts. They import `lookalike.evaluation` when they run, to keep `--help` fast.
"""

import shlex
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from lookalike.cli.options import (
    CollectionOption,
    HtmlOption,
    JsonOption,
    PresetOption,
    RecipeOption,
    TrainOption,
    WorkersOption,
)
from lookalike.cli.output import check_output_path, format_table, print_json, print_stderr, write_file
from lookalike.cli.session import open_client
from lookalike_core.errors import InvalidRequest
from lookalike_core.paths import escape_control_characters

if TYPE_CHECKING:
    from lookalike.evaluation.datasets.dataset import Dataset
    from lookalike.evaluation.experiments.measurements import Measurement
    from lookalike.evaluation.experiments.tables import Table
    from lookalike.evaluation.tuning import Tuning
    from lookalike_core.recipes import Recipe

PROTOCOL_HELP = "holidays, ukbench, oxford, paris, folders or table."
LOCATION_HELP = "The dataset's folder, or its table."

DatasetsArgument = Annotated[
    list[str], typer.Argument(metavar="DIR...", help="Datasets. Name one that isn't recognised as PROTOCOL=DIR.")
]
HeldOutOption = Annotated[bool, typer.Option("--held-out", help="Leave the queries out of the index.")]


def evaluate_recipe(
    protocol: Annotated[str, typer.Argument(metavar="PROTOCOL", help=PROTOCOL_HELP)],
    location: Annotated[str, typer.Argument(metavar="DIR", help=LOCATION_HELP)],
    preset: PresetOption = None,
    recipe: RecipeOption = None,
    train: TrainOption = None,
    held_out: HeldOutOption = False,
    expand: Annotated[bool, typer.Option("--expand", help="Rank as `search --expand` does.")] = False,
    verify: Annotated[bool, typer.Option("--verify", help="Rank as `search --verify` does.")] = False,
    queries: Annotated[int | None, typer.Option(min=1, metavar="N", help="Score only a sample of the queries.")] = None,
    k: Annotated[
        list[int] | None,
        typer.Option("-k", min=1, metavar="N", help="Cut-offs for precision and recall.  [default: 1, 5, 10, 100]"),
    ] = None,
    workers: WorkersOption = None,
    json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Score a recipe on a labelled dataset. No collection is changed."""
    start_time = time.monotonic()
    from lookalike import evaluation
    from lookalike.cli.progress import display_progress
    from lookalike.evaluation.experiments.tables import build_cutoff_table
    from lookalike.evaluation.metrics.scores import DEFAULT_CUTOFFS

    check_output_path(html)
    dataset = _load_dataset(protocol, location, held_out)
    _raise_interrupt_on_termination()
    with open_client(workers, for_jobs=True) as client, display_progress() as on_progress:
        scores = evaluation.evaluate(
            client,
            dataset.sampled(queries) if queries else dataset,
            preset=preset,
            recipe=recipe,
            train=train,
            expand=expand,
            verify=verify,
            on_progress=on_progress,
        )
    cutoffs = sorted(set(k or DEFAULT_CUTOFFS))
    for note in scores.dataset.notes:
        print_stderr(note)
    if json:
        print_json({**scores.to_json(cutoffs), "seconds": round(time.monotonic() - start_time, 2)})
    else:
        _print_tables(scores.summary, [build_cutoff_table(scores, cutoffs)])
    if html:
        from lookalike.evaluation.reports import evaluation_report

        options = {
            f"training on {train}": train,
            "held-out queries": held_out,
            "expansion": expand,
            "verification": verify,
        }
        method = [f"the recipe {recipe}" if recipe else f"the preset {preset or 'default'}"]
        method += [description for description, is_enabled in options.items() if is_enabled]
        write_file(html, evaluation_report(scores, ", ".join(method), cutoffs))


def tune_recipe(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE.toml", help="Where to write the recipe.")],
    protocol: Annotated[str | None, typer.Argument(metavar="PROTOCOL", help=PROTOCOL_HELP)] = None,
    location: Annotated[str | None, typer.Argument(metavar="DIR", help=LOCATION_HELP)] = None,
    collection: CollectionOption = "default",
    label: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Images that share this metadata, or `folder`, are alike.")
    ] = None,
    json: JsonOption = False,
) -> None:
    """Search a collection's λ and α, and write a recipe for `refit`.

    Without a dataset or a label, edited copies of the collection's images are the queries.
    """
    start_time = time.monotonic()
    check_output_path(output)
    if protocol and not location:
        raise InvalidRequest(
            "Give both a protocol and a directory, as in `lookalike tune folders DIR --output FILE.toml`."
        )
    with open_client() as client:
        from lookalike.evaluation import tuning

        current_recipe = client.collection(collection).recipe
        dataset = _load_dataset(protocol, location) if location else None
        result = tuning.tune(client.collection(collection), dataset, label=label, on_message=print_stderr)
    for note in result.notes:
        print_stderr(note)
    write_file(output, result.recipe.to_toml())
    if json:
        print_json({**result.to_json(), "seconds": round(time.monotonic() - start_time, 2)})
    else:
        _print_tuning(current_recipe, result, ["lookalike", "refit", "-c", collection, "--recipe", str(output)])


def reproduce_fusion_paper(
    datasets: DatasetsArgument,
    train: TrainOption = None,
    recipe: Annotated[
        Path | None, typer.Option(metavar="FILE.toml", help="Blocks of your own in place of the paper's.")
    ] = None,
    held_out: HeldOutOption = False,
    json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """Wang et al.: the fusion table, plain against weighted VLAD, and accuracy against α."""
    from lookalike.evaluation import fusion_paper, reports
    from lookalike.evaluation.experiments import tables
    from lookalike_core.recipes import choose_recipe

    check_output_path(html)
    measurements = fusion_paper.reproduce_fusion(
        _load_datasets(datasets, held_out), choose_recipe(None, recipe), train, print_stderr
    )
    _output_measurements(measurements, tables.build_fusion_tables, reports.fusion_report, json, html)


def reproduce_simple_paper(
    datasets: DatasetsArgument,
    train: TrainOption = None,
    descriptors: Annotated[
        str | None, typer.Option(metavar="A,B", help="Such as cedd,sift.  [default: all eight and the five baselines]")
    ] = None,
    samplers: Annotated[
        str | None, typer.Option(metavar="A,B", help="surf, sift, dense, random or gaussian.  [default: surf]")
    ] = None,
    words: Annotated[
        str | None, typer.Option(metavar="N,N", help="Sizes of the bags of words.  [default: 32,128,512,2048]")
    ] = None,
    weightings: Annotated[
        str | None, typer.Option(metavar="A,B", help="Such as nnc,ltc.  [default: all eight]")
    ] = None,
    vlad_words: Annotated[str | None, typer.Option(metavar="N,N", help="Words for VLAD.  [default: 16,32]")] = None,
    patches: Annotated[int, typer.Option(metavar="N", help="Patches or keypoints in an image, at most.")] = 600,
    side: Annotated[int, typer.Option(metavar="N", help="The longer side to which images are reduced.")] = 320,
    held_out: HeldOutOption = False,
    json: JsonOption = False,
    html: HtmlOption = None,
) -> None:
    """SIMPLE: descriptor × aggregator × codebook size × weighting, against global forms and baselines."""
    from lookalike.evaluation import reports, simple_paper
    from lookalike.evaluation.experiments import tables

    check_output_path(html)
    list_options = {
        "descriptors": descriptors,
        "samplers": samplers,
        "words": words,
        "weightings": weightings,
        "vlad_words": vlad_words,
    }
    overrides: dict[str, Any] = {
        name: text.replace(",", " ").split() for name, text in list_options.items() if text is not None
    }
    grid = simple_paper.Grid(**overrides, patches=patches, side=side)
    measurements = simple_paper.reproduce_simple(_load_datasets(datasets, held_out), grid, train, print_stderr)
    _output_measurements(measurements, tables.build_simple_summary, reports.simple_report, json, html)


def _raise_interrupt_on_termination() -> None:
    """Make SIGTERM and SIGHUP raise KeyboardInterrupt, so that `evaluate` drops its temporary collection."""
    for signal_number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signal_number) is signal.SIG_DFL:  # Under `nohup`, SIGHUP stays ignored.
            signal.signal(signal_number, signal.default_int_handler)


def _load_dataset(protocol: str | None, location: str, held_out: bool = False) -> "Dataset":
    from lookalike.evaluation import load_dataset

    dataset = load_dataset(protocol, location)
    return dataset.held_out() if held_out else dataset


def _load_datasets(arguments: Sequence[str], held_out: bool) -> list["Dataset"]:
    """Load a dataset for each of `arguments`, which have the form DIR or PROTOCOL=DIR."""
    datasets = []
    for argument in arguments:
        protocol, separator, location = argument.partition("=")
        if separator and not Path(argument).exists():
            datasets.append(_load_dataset(protocol, location, held_out))
        else:
            datasets.append(_load_dataset(None, argument, held_out))
    return datasets


def _output_measurements(
    measurements: Iterable["Measurement"],
    build_tables: Callable[[Sequence["Measurement"]], Sequence["Table"]],
    render_page: Callable[[Sequence["Measurement"]], str],
    as_json: bool,
    html_path: Path | None,
) -> None:
    """Print `measurements`, and write the page from `render_page` to `html_path` if it is given.

    With `as_json`, each is printed as it arrives. Otherwise `build_tables` tabulates each dataset at the end.
    """
    from lookalike.evaluation.experiments.measurements import format_dataset_heading, group_by_dataset

    completed = []
    for measurement in measurements:
        completed.append(measurement)
        if as_json:
            print_json(measurement.to_json())
    if not as_json:
        for group in group_by_dataset(completed):
            _print_tables(format_dataset_heading(group[0]), build_tables(group))
            print()
    if html_path:
        write_file(html_path, render_page(completed))


def _print_tables(heading: str, tables: Sequence["Table"]) -> None:
    formatted_tables = [f"{table.title}\n{format_table(table.header, table.rows)}" for table in tables]
    print(escape_control_characters(heading), *formatted_tables, sep="\n\n")


def _print_tuning(current_recipe: "Recipe", result: "Tuning", refit_command: Sequence[str]) -> None:
    """Print the λ and α of `current_recipe` beside those of `result`, and `refit_command` if they are better."""
    rows = [
        [name, *(f"{value:g}" for value in (current.weight, best.weight, current.alpha, best.alpha))]
        for (name, current), best in zip(current_recipe.blocks.items(), result.best.blocks.values(), strict=True)
    ]
    print(format_table(["block", "λ now", "λ found", "α now", "α found"], rows))
    print(
        f"\nmAP on {result.held_out_queries:,} held-out queries: {result.before:.3f} now, {result.after:.3f} with the "
        f"values found ({result.after - result.before:+.3f}, standard error {result.standard_error:.3f})."
    )
    if result.changed:
        print(escape_control_characters(f"Apply them with: {shlex.join(refit_command)}"))
    else:
        print("That gain is not significant, so the recipe keeps the current values.")
