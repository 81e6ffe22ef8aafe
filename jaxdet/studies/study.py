"""The study file's schema: arms, repeats and comparisons."""

import itertools
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from flax.traverse_util import flatten_dict
from pydantic import Field, ValidationError

from jaxdet.core.base_config import BaseConfig, Fraction, describe_validation_error
from jaxdet.core.errors import JaxdetError
from jaxdet.data.quality.duplicates import SIMILARITY_THRESHOLD
from jaxdet.io.yaml_file import is_null, read_yaml
from jaxdet.training.config.loading import ConfigSource, list_named_files, merge_sources
from jaxdet.training.config.schema import Config

MAX_ARMS = 50
MAX_CANDIDATES = 200  # of an arm

_NOT_FOR_ARMS = {
    "data": "every arm gets the same data",
    "classes": "every arm gets the same classes",
    "seed": "arms share their seeds, and so their data order and starting weights",
    "patience": "no trial stops early",
}


class StudyConfig(BaseConfig):
    """The keys of a study's file.

    Attributes:
        seeds: each arm's repeats, with seeds that count up from `settings.seed`.
        folds: instead, cross-validation, with one seed.
        group_by: a regular expression. Images whose paths give the same match stay together.
        likeness: images whose thumbnails correlate more than this are near-duplicates.
        metric: chooses between an arm's candidates, and is what pairs are compared by.
        target: the validation score to time. Unless set, 90% of the best arm's.
        pairs: the arms to compare. Unless set, each with the first.
    """

    title: str = "Study"
    data: str | None = None
    settings: dict[str, Any] = Field(default_factory=dict)
    arms: Annotated[dict[str, Any], Field(min_length=1, max_length=MAX_ARMS)]
    seeds: Annotated[int, Field(ge=1, le=100)] = 3
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    group_by: re.Pattern[str] | None = None
    likeness: Annotated[float, Field(ge=0.5, le=1)] = SIMILARITY_THRESHOLD
    metric: Literal["map", "map50"] = "map"
    target: Fraction | None = None
    pairs: list[tuple[str, str]] | None = None


@dataclass(frozen=True)
class Candidate:
    """One point of an arm's grid. `choices` holds the value of each setting that is tuned."""

    choices: dict[str, Any]
    request: Config


@dataclass(frozen=True)
class Study:
    design: StudyConfig
    shared: Config
    arms: dict[str, list[Candidate]]
    pairs: list[tuple[str, str]]

    @property
    def tunes(self) -> bool:
        return any(len(candidates) > 1 for candidates in self.arms.values())

    @property
    def needs_keypoints(self) -> bool:
        return any(c.request.pose for candidates in self.arms.values() for c in candidates)


def read_study(
    source: str | os.PathLike[str] | Mapping[str, Any], overrides: dict[str, Any]
) -> Study:
    """Read a study. `overrides` replace the file's `seeds` or `folds`, or its shared settings."""
    study_source = _open_study(source)
    repeats = {key: overrides[key] for key in ("seeds", "folds") if overrides.get(key) is not None}
    values = {
        k: v for k, v in study_source.values.items() if not (repeats and k in ("seeds", "folds"))
    }
    try:
        design = StudyConfig.model_validate(values | repeats)
    except ValidationError as error:
        details = error.errors()[0]
        key = str(details["loc"][0])
        valid_keys = [
            *StudyConfig.model_fields,
            *(f"settings.{name}" for name in Config.model_fields),
        ]
        location = ConfigSource({}) if key in repeats else study_source
        raise location.create_error(
            key, describe_validation_error(details, key, valid_keys)
        ) from None
    if {"seeds", "folds"} <= design.model_fields_set:
        raise study_source.create_error("folds", "give 'seeds' or 'folds', not both")

    sources = [
        ConfigSource({"data": design.data}, study_source.file),
        ConfigSource(design.settings, study_source.file, ("settings",)),
        ConfigSource(
            {key: value for key, value in overrides.items() if key not in ("seeds", "folds")}
        ),
    ]
    for config_source in sources:
        _refuse_keys(config_source, ["patience"])
    shared = merge_sources(sources)
    arms = {
        name: _list_candidates(
            sources, ConfigSource({}, study_source.file, ("arms", name)), name, settings
        )
        for name, settings in design.arms.items()
    }
    if len({len(candidates) for candidates in arms.values()}) > 1:
        budgets = ", ".join(f"{name} has {len(candidates)}" for name, candidates in arms.items())
        raise study_source.create_error(
            "arms", f"every arm must tune over as many candidates, but {budgets}"
        )
    first, *others = arms
    pairs = [(name, first) for name in others] if design.pairs is None else design.pairs
    for pair in pairs:
        if len(set(pair) & set(arms)) < 2:
            raise study_source.create_error(
                "pairs", f"{list(pair)} is not two of the arms {list(arms)}"
            )
    if shared.data is None:
        raise JaxdetError("no dataset was given: pass --data with a data.yaml")
    return Study(design, shared, arms, list(dict.fromkeys(pairs)))


def _open_study(source: str | os.PathLike[str] | Mapping[str, Any]) -> ConfigSource:
    if isinstance(source, Mapping):
        values = dict(source)
        if isinstance(values.get("data"), os.PathLike):
            values["data"] = os.fspath(values["data"])
        return ConfigSource(values)
    path = Path(source).expanduser()
    named_studies = list_named_files("studies")
    if not path.is_file() and str(source) not in named_studies:
        raise JaxdetError(
            f"'{source}' is neither a file nor a named study ({', '.join(named_studies)})"
        )
    file = read_yaml(path if path.is_file() else named_studies[str(source)])
    return ConfigSource(file.values, file)


def _list_candidates(
    shared: list[ConfigSource], location: ConfigSource, name: str, settings: Any
) -> list[Candidate]:
    settings = {} if is_null(settings) else settings
    if not isinstance(settings, dict):
        raise location.create_error(
            "", f"the arm '{name}' must hold settings, such as 'optimizer: sgd'"
        )
    arm_source = ConfigSource(
        {k: v for k, v in settings.items() if k != "tune"}, location.file, location.key_prefix
    )
    tune = {} if is_null(settings.get("tune")) else settings["tune"]
    grid = flatten_dict(tune, sep=".") if isinstance(tune, dict) else {"tune": ()}
    if not all(isinstance(values, list | tuple) and values for values in grid.values()):
        message = "'tune' must give lists, as in 'optimizer.learning_rate: [0.001, 0.003]'"
        raise location.create_error("tune", message)
    if math.prod(map(len, grid.values())) > MAX_CANDIDATES:
        raise location.create_error(
            "tune", f"over the limit of {MAX_CANDIDATES} candidates for an arm"
        )
    candidates: list[Candidate] = []
    for point in itertools.product(*grid.values()):
        tuned = ConfigSource(
            dict(zip(grid, point, strict=True)), location.file, (*location.key_prefix, "tune")
        )
        _refuse_keys(arm_source, list(_NOT_FOR_ARMS))
        _refuse_keys(tuned, list(_NOT_FOR_ARMS))
        request = merge_sources([*shared, arm_source, tuned])
        if any(request == earlier.request for earlier in candidates):
            raise location.create_error("tune", f"the arm '{name}' has the same candidate twice")
        flat_settings = flatten_dict(request.model_dump(), sep=".")
        candidates.append(
            Candidate({key: flat_settings.get(key) for key in tuned.flatten()}, request)
        )
    return candidates


def _refuse_keys(config_source: ConfigSource, keys: list[str]) -> None:
    for key in keys:
        set_names = [name for name, value in config_source.values.items() if value is not None]
        if any(name.partition(".")[0] == key for name in set_names):
            raise config_source.create_error(
                key, f"'{key}' cannot be set here: {_NOT_FOR_ARMS[key]}"
            )
