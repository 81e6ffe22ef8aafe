"""The commands. Each is a thin shell over a public function; its docstring is its help."""

from collections.abc import Callable

from jaxdet.cli import data, detecting, models, monitoring, reviewing, symbols, training

COMMANDS: dict[str, Callable[..., None]] = {
    "demo": training.demo,
    "check": data.check,
    "convert": data.convert,
    "train": training.train,
    "eval": detecting.evaluate,
    "predict": detecting.predict,
    "models": models.list_models,
    "compare": training.compare,
    "prune": training.prune,
    "export": models.export,
    "monitor": monitoring.monitor,
    "review": reviewing.review,
    "adapt": reviewing.adapt,
    "sample": reviewing.sample,
    "cascade-eval": monitoring.evaluate_cascade,
    "cascade-crops": monitoring.write_crops,
    "verifier-crops": monitoring.write_verifier_crops,
    "symbols": symbols.group,
}
GROUPS: dict[str, dict[str, Callable[..., None]]] = {
    "symbols": {
        "assign": symbols.assign,
        "print": symbols.print_sheet,
        "render": symbols.render,
        "range": symbols.measure_range,
    }
}
