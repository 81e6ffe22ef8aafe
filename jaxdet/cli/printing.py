"""Results about data and models on standard output, for people or as JSON."""

import json
from collections import Counter, defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxdet.api.zoo import ModelSize
from jaxdet.cli.tables import format_percentage, print_table
from jaxdet.core.console import escape_control_characters, logger
from jaxdet.core.errors import format_bullets
from jaxdet.data.quality.checking import DatasetReport
from jaxdet.evaluation.scores import Scores
from jaxdet.inference.prediction import Prediction

if TYPE_CHECKING:
    from jaxdet.exporting.writing import ExportResult
    from jaxdet.pruning.report import PruningResult
    from jaxdet.studies.comparison import Comparison

_SCORES = {"map50": "mAP50", "map": "mAP50-95", "precision": "P", "recall": "R", "f1": "F1"}


def print_dataset_report(result: DatasetReport, as_json: bool) -> None:
    summary = result.to_json()
    if as_json:
        print(json.dumps(summary))
        return
    splits = summary["splits"].values()
    totals = {"images": "images", "of which background": "background", "labels": "boxes"}
    rows = [[name, *(split[key] for split in splits)] for name, key in totals.items()]
    rows += [[f"  {n}", *(split["classes"][n] for split in splits)] for n in summary["classes"]]
    sizes = enumerate(["under 8", "8 to 32", "32 to 96", "over 96"])
    rows += [[f"{n} pixels at 640", *(split["sizes"][i] for split in splits)] for i, n in sizes]
    if splits:
        print_table(["", *summary["splits"]], rows)
    kinds = defaultdict(list)
    for problem in result.problems:
        kinds[problem.kind].append(problem)
    for kind, problems in kinds.items():
        print(escape_control_characters(f"{kind}: {len(problems):,}{format_bullets(problems)}"))
    print("--json lists every problem." if kinds else "No problem was found.")


def print_scores(result: Scores, as_json: bool, intervals: dict[str, Any] | None = None) -> None:
    """Print `result`, and any results of `Scores.compute_intervals` by row name."""
    if as_json:
        print(json.dumps(result.to_json() | ({"intervals": intervals} if intervals else {})))
        return
    headline = result.headline
    summary = headline.to_json()
    labels = sum(row["labels"] for row in summary["classes"].values())
    rows = [("all", summary | {"labels": labels}), *summary["classes"].items()]
    rows += [(f"({size} objects)", row) for size, row in summary["sizes"].items()]
    if headline.keypoints:
        rows.append(("(keypoints)", {key: summary[f"keypoint_{key}"] for key in ("map50", "map")}))
    if headline is not result:
        rows.append(("(with leaks)", {"map50": result.map50, "map": result.map}))
    print_table(
        ["class", "labels", *_SCORES.values()],
        (
            [name, row.get("labels", ""), *(format_percentage(row, key) for key in _SCORES)]
            for name, row in rows
        ),
    )
    print(f"{summary['images']:,} images. P, R and F1 are at confidence {headline.confidence:.2f}.")
    if headline.leaks:
        print("Every labelled image recurs in an earlier split, so these scores are inflated.")
    elif result.leaks:
        print(f"Another {result.leaks:,} recur in an earlier split; `jaxdet check` lists those.")
    if intervals:
        print_table(
            ["", "mAP50", "95% interval", "mAP50-95", "95% interval"],
            (
                [name, *_format_interval(row["map50"]), *_format_interval(row["map"])]
                for name, row in intervals.items()
            ),
        )
        print("The intervals cover the choice of images, and not that of a training seed.")


def _format_interval(interval: dict[str, float]) -> list[str]:
    value, low, high = (format_percentage(interval, key) for key in ("value", "low", "high"))
    return [value, f"{low} to {high}"]


def print_prediction(result: Prediction, as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.to_json()), flush=True)
        return
    counts = Counter(result.detections.labels)
    detections = ", ".join(f"{count} {label}" for label, count in sorted(counts.items()))
    frame = "" if result.time is None else f", frame {result.frame}"
    print(
        escape_control_characters(f"{result.source}{frame}: {detections or 'nothing found'}"),
        flush=True,
    )


def print_run(directory: Path, best: dict[str, float], as_json: bool) -> None:
    if as_json:
        print(json.dumps({"run": str(directory), **best}))
        return
    from jaxdet.training.artifacts.metrics import get_headline_scores  # it needs JAX

    headline = get_headline_scores(best)
    map50, map50_95 = (format_percentage(headline, key) for key in ("map50", "map"))
    result = f"mAP50 {map50}, mAP50-95 {map50_95}"
    if "keypoint_map" in headline:
        keypoint_map50 = format_percentage(headline, "keypoint_map50")
        keypoint_map = format_percentage(headline, "keypoint_map")
        result += f", and for keypoints {keypoint_map50} and {keypoint_map}"
    if "map_without_leaks" in best:
        result += f", without the {best['leaks']} images that recur in train"
    origin = f"from epoch {best['epoch']}" if best["epoch"] else "the starting ones"
    print(escape_control_characters(f"{directory}: the best weights are {origin}, with {result}."))


def print_comparison(result: "Comparison | None", as_json: bool) -> None:
    from jaxdet.studies import tables  # it imports JAX

    if as_json:
        print(json.dumps(result and result.to_json()))
    if result is None:
        return
    for table in (
        () if as_json else (tables.tabulate_scores(result), tables.tabulate_differences(result))
    ):
        if table.rows:
            print_table(*table)
    logger.info("\n".join([*tables.list_warnings(result), f"Open {result.folder / 'report.html'}"]))


def print_pruning(result: "PruningResult", as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.to_json()))
        return
    rows = [
        [name, f"{x.parameters:,}", f"{x.gflops:.2f}", f"{x.milliseconds:.1f}"]
        + [format_percentage(vars(x), key) for key in ("map50", "map")]
        for name, x in [("before", result.before), ("after", result.after)]
    ]
    print_table(["", "parameters", "GFLOPs", "ms on this CPU", "mAP50", "mAP50-95"], rows)
    logger.info(f"The model, pruning.json and channels.png are in {result.folder}.")


def print_export(result: "ExportResult", as_json: bool) -> None:
    if as_json:
        print(json.dumps(vars(result) | {"file": str(result.file)}))
        return
    if result.scores:
        rows = result.scores.items()
        print_table(
            ["on val", "mAP50", "mAP50-95"],
            ([p, format_percentage(r, "map50"), format_percentage(r, "map")] for p, r in rows),
        )
    rounding = ", before rounding to 8 bits" if result.agreement is not None else ""
    errors = f"{result.pixel_error:.2g} pixels and {result.score_error:.1g} in score"
    print(escape_control_characters(f"{result.file}: within {errors} of the model{rounding}."))
    if result.agreement is not None:
        print(
            f"In 8 bits, it scores {100 * result.agreement:.1f} mAP50 against float32's detections."
        )


def print_models(sizes: list[ModelSize], as_json: bool) -> None:
    if as_json:
        print(json.dumps([size._asdict() for size in sizes]))
        return
    rows = ([size.name, f"{size.parameters:,}", f"{size.gflops:.1f}"] for size in sizes)
    print_table(["model", "parameters", "GFLOPs"], rows)
