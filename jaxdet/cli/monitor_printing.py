"""Results about a site on standard output, for people or as JSON."""

import itertools
import json
from collections import Counter
from typing import TYPE_CHECKING

from jaxdet.cli.tables import format_percentage, print_table
from jaxdet.core.console import logger

if TYPE_CHECKING:
    from jaxdet.monitoring.run import MonitorResult
    from jaxdet.monitoring.scoring.cascade_data import CascadeScores
    from jaxdet.monitoring.scoring.range_report import RangeReport
    from jaxdet.monitoring.scoring.verdict_scores import VerdictScores


def print_monitor_result(result: "MonitorResult", as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.to_json()))
        return
    tables = {}
    if result.seconds or not result.pictures:
        tables["seconds in view"] = result.in_video
    if result.pictures:
        tables["workers in images"] = result.in_pictures
    for unit, item_totals in tables.items():
        rows = (
            [item, *(f"{x:,.0f}" for x in vars(totals).values())]
            for item, totals in item_totals.items()
        )
        print_table([unit, "worn", "missing", "unobservable"], rows)
    counts = Counter(event.kind for event in result.events)
    print(f"Violations: {counts['violation']:,}. Times not watched: {counts['not watched']:,}.")
    logger.info(f"Open {result.folder / 'report.html'}")


def print_verdict_scores(scores: "VerdictScores", as_json: bool) -> None:
    from jaxdet.monitoring.scoring.verdict_scores import HEIGHT_BANDS, OUTCOMES

    if as_json:
        print(json.dumps({"verdicts": scores.to_json()}))
        return
    bands = {f"{low}–{high - 1}": [low] for low, high in itertools.pairwise(HEIGHT_BANDS)}
    bands |= {f"{HEIGHT_BANDS[-1]}+": [HEIGHT_BANDS[-1]], "all 64+": [*HEIGHT_BANDS[1:]]}
    rows = []
    for item, label in dict.fromkeys((row["item"], row["label"]) for row in scores.to_json()):
        for heading, minimums in bands.items():
            counts = scores.count_outcomes(item, label, minimums)
            if total := sum(counts.values()):
                percentages = [f"{count / total:.1%}" for count in counts.values()]
                rows.append([f"{item} {label}", heading, total, *percentages])
    print_table(["label", "height", "workers", *OUTCOMES], rows)


def print_cascade_scores(result: "CascadeScores", as_json: bool) -> None:
    classes = {n: vars(x) | {"recovery": x.rate, "f1": x.f1} for n, x in result.classes.items()}
    if as_json:
        print(json.dumps({"classes": classes, "milliseconds": result.milliseconds}))
        return
    rows = []
    for name, x in result.classes.items():
        counts = (f"{before} → {after}" for before, after in (x.true, x.false))
        f1 = " → ".join(f"{100 * score:.1f}" for score in x.f1)
        rows.append([name, x.labels, *counts, format_percentage(classes[name], "recovery"), f1])
    print_table(["class", "labels", "detected", "false", "misses recovered, %", "F1"], rows)
    print(f"The cascade adds a median of {result.milliseconds:.0f} ms to an image.")


def print_symbol_range(result: "RangeReport", as_json: bool) -> None:
    if as_json:
        print(json.dumps(result.to_json()))
        return
    for mode, rates in result.modes.items():
        rows = []
        for x in rates:
            percentages = (format_percentage(vars(x), key) for key in ("right", "wrong", "unread"))
            rows.append(
                [f"{x.metres:g} m", x.count, *percentages, f"{x.strangers_named} of {x.strangers}"]
            )
        unit = "frames" if mode == "paper" else "tracks"
        print_table([mode, unit, "right, %", "wrong, %", "unread, %", "other helmets named"], rows)
    if result.rendered:
        print("These clips are rendered. A real camera will do worse.")
