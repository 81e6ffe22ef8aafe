"""The range test's results, and their plot."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

from jaxdet.io.figures import create_figure, save_figure
from jaxdet.io.files import write_json
from jaxdet.monitoring.scoring.range_trials import Trial, count_outcomes
from jaxdet.monitoring.site_config import Mode
from jaxdet.symbols.registry.register import Register

OUTCOMES = ("right", "wrong", "unread")


@dataclass(frozen=True)
class Rates:
    """The paper's mode counts frames, and the default one tracks.

    Attributes:
        right, wrong, unread: fractions of the `count` that had a registered helmet.
        strangers: how many others there were, of which `strangers_named` got someone's name.
    """

    metres: float
    right: float
    wrong: float
    unread: float
    count: int
    strangers: int
    strangers_named: int


@dataclass(frozen=True)
class RangeReport:
    modes: dict[str, list[Rates]]
    rendered: bool

    @classmethod
    def from_trials(
        cls, trials: Sequence[Trial], register: Register, rendered: bool
    ) -> "RangeReport":
        def compute_rates(mode: Mode, metres: float) -> Rates:
            counts = count_outcomes(
                (trial for trial in trials if trial.metres == metres), mode, register
            )
            count = sum(counts[outcome] for outcome in OUTCOMES)
            named = counts["named"]
            right, wrong, unread = (counts[outcome] / max(count, 1) for outcome in OUTCOMES)
            return Rates(metres, right, wrong, unread, count, named + counts["unnamed"], named)

        distances = sorted({trial.metres for trial in trials})
        return cls(
            {mode: [compute_rates(mode, m) for m in distances] for mode in get_args(Mode)}, rendered
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def write(self, directory: Path) -> None:
        write_json(directory / "range.json", self.to_json())
        figure = create_figure(10, 3.4)
        figure.suptitle("Rendered clips" if self.rendered else "Filmed clips")
        for axes, outcome in zip(figure.subplots(1, 3), OUTCOMES, strict=True):
            for mode, rows in self.modes.items():
                counted = [row for row in rows if row.count]
                fractions = [100 * getattr(row, outcome) for row in counted]
                label = f"{mode}, by {'frame' if mode == 'paper' else 'track'}"
                metres = [row.metres for row in counted]
                axes.plot(metres, fractions, "o-", label=label, clip_on=False, in_layout=False)
            axes.set(xlabel="metres", ylabel=f"{outcome}, %")
            axes.set_ylim(0, max(axes.get_ylim()[1], 1) if outcome == "wrong" else 100)
        figure.axes[0].legend()
        save_figure(figure, directory / "range.png")
