"""The `classes` settings, which rename, merge and drop a dataset's classes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from jaxdet.core.base_config import BaseConfig, Names, describe_validation_error
from jaxdet.core.errors import JaxdetError
from jaxdet.core.names import index_names
from jaxdet.data.dataset import Dataset
from jaxdet.data.pixel_labels import normalize_class_name
from jaxdet.data.relabelling import Relabelling, match_changes, relabel_dataset
from jaxdet.io.yaml_file import read_yaml


class ClassMappingConfig(BaseConfig):
    """Classes that are renamed alike are merged."""

    rename: dict[str, str] = Field(default_factory=dict)
    drop: Names = ()

    @classmethod
    def from_relabelling(
        cls, changes: Relabelling, class_names: tuple[str, ...]
    ) -> "ClassMappingConfig":
        """Create the config for those of `changes` that concern `class_names`."""
        changes = match_changes(changes, class_names)
        rename = {old: new for old, new in changes.items() if new}
        return cls(rename=rename, drop=tuple(old for old, new in changes.items() if not new))

    @property
    def changes(self) -> Relabelling:
        renamed = {
            normalize_class_name(old): normalize_class_name(new) for old, new in self.rename.items()
        }
        return renamed | dict.fromkeys(self.drop, "")

    def apply(self, dataset: Dataset) -> Dataset:
        """Relabel `dataset`. Unlike `relabel_dataset`, raise for a name that it lacks."""
        changes = self.changes
        class_names = dataset.classes
        ambiguous_names = [old for old, new in self.rename.items() if not new or old in self.drop]
        if ambiguous_names:
            raise JaxdetError(
                f"'classes' must give '{ambiguous_names[0]}' one new name, or else drop it"
            )
        indices = index_names(list(changes), class_names)
        if unknown := [name for name, index in zip(changes, indices, strict=True) if index < 0]:
            raise JaxdetError(
                f"'classes' names '{unknown[0]}', but the dataset has {list(class_names)}"
            )
        targets: dict[int, str] = {}
        for index, new in zip(indices, changes.values(), strict=True):
            if targets.setdefault(index, new) != new:
                raise JaxdetError(
                    f"'classes' changes variants of '{class_names[index]}' in two ways"
                )
        return relabel_dataset(dataset, changes)


def parse_class_settings(
    config_path: Path | None, assignments: Sequence[str]
) -> ClassMappingConfig:
    """Return the `classes` section of a training config, overridden by `--set` assignments."""
    values: dict[str, Any] = {}
    if config_path:
        file = read_yaml(config_path)
        section = file.values.get("classes")
        values = dict(section) if isinstance(section, dict) else {}
        values |= {key[8:]: item for key, item in file.values.items() if key.startswith("classes.")}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not (key == "classes.drop" or key.startswith("classes.rename.")):
            expected = "classes.rename.OLD=NEW or classes.drop=NAME"
            raise JaxdetError(f"--set takes {expected} here, not '{assignment}'")
        values[key.removeprefix("classes.")] = value
    renames = {key[7:]: values.pop(key) for key in list(values) if key.startswith("rename.")}
    classes = validate_classes(values)
    return validate_classes({"rename": classes.rename | renames, "drop": list(classes.drop)})


def validate_classes(values: ClassMappingConfig | Mapping[str, Any]) -> ClassMappingConfig:
    try:
        return ClassMappingConfig.model_validate(values)
    except ValidationError as error:
        details = error.errors()[0]
        key = ".".join(["classes", *map(str, details["loc"])])
        raise JaxdetError(
            describe_validation_error(details, key, ["classes.rename", "classes.drop"])
        ) from None
