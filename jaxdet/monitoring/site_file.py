"""Reading a site file, validating it against its models, and resolving its paths and secrets."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from pydantic import ValidationError

from jaxdet.core import bundled_assets
from jaxdet.core.base_config import (
    describe_validation_error,
)
from jaxdet.core.names import index_names, normalize_name
from jaxdet.io.yaml_file import Keys, YamlFile, read_yaml
from jaxdet.monitoring.site_config import AlertChannel, Item, Site


@dataclass(frozen=True)
class SiteFile:
    site: Site
    file: YamlFile

    @classmethod
    def read(cls, path: Path) -> "SiteFile":
        file = read_yaml(path)
        try:
            site_file = cls(Site.model_validate(file.values), file)
        except ValidationError as error:
            details: Any = error.errors()[0]
            is_number = details["loc"][2:] in (("max_fps",), ("confidence",))
            if details["loc"][0] in ("webhook", "mqtt", "cameras") and not is_number:
                details["input"] = "…"  # it may hold a secret
            key = ".".join(map(str, details["loc"]))
            valid_keys = [*Item.model_fields]
            valid_keys += [field.alias or name for name, field in Site.model_fields.items()]
            raise file.create_error(
                details["loc"], describe_validation_error(details, key, valid_keys)
            ) from None
        site_file._validate_site()
        return site_file

    def resolve_path(self, path_text: str) -> Path:
        return self.file.path.parent / Path(path_text.replace("\\", "/")).expanduser()

    def resolve_model_path(self, path_text: str) -> Path:
        return bundled_assets.resolve_model_path(
            path_text.replace("\\", "/"), self.file.path.parent
        )

    def expand_secrets(self, text: str, *keys: str) -> str:
        """Return `text` with each ${NAME} taken from the environment."""

        def get_variable(match: re.Match[str]) -> str:
            if match[1] not in os.environ:
                raise self.file.create_error(
                    keys, f"the environment variable {match[1]} is not set"
                )
            return os.environ[match[1]]

        return re.sub(r"\$\{(\w+)\}", get_variable, text)

    def match_classes(self, model_names: tuple[str, ...]) -> Site:
        """Return the site with each class named as the model names it. Raises if it lacks one."""

        def match_names(names: tuple[str, ...], *keys: str) -> tuple[str, ...]:
            matches = []
            for name in names:
                variants = [x for x in model_names if normalize_name(x) == normalize_name(name)]
                if not variants:
                    message = f"the model has no class '{name}', only {list(model_names)}"
                    raise self.file.create_error(keys, message)
                matches += variants
            return tuple(dict.fromkeys(matches))

        person = match_names(self.site.person, "person")
        require = {
            name: item.model_copy(
                update={
                    "worn": match_names(item.worn, "require", name, "worn"),
                    "missing": match_names(item.missing, "require", name, "missing"),
                }
            )
            for name, item in self.site.require.items()
        }
        return self.site.model_copy(update={"person": person, "require": require})

    def check_verifier(self, verifier_names: tuple[str, ...]) -> None:
        """Raise unless the verifier has every class of the items that it verifies."""
        for name, item in self.site.require.items():
            classes = item.worn + item.missing if item.verification_crop else ()
            if -1 in (indices := index_names(classes, verifier_names)):
                raise self.file.create_error(
                    ("require", name, "verification_crop"),
                    f"the verifier has no class '{classes[indices.index(-1)]}', only "
                    f"{list(verifier_names)}",
                )

    def _validate_site(self) -> None:
        site = self.site
        error = self.file.create_error
        if not site.person and not site.pose_model:
            raise error(("person",), "to find workers, give 'person' (a class) or 'pose_model'")
        if site.verifier and not any(item.verification_crop for item in site.require.values()):
            raise error(("verifier",), "'verifier' needs an item with a 'verification_crop'")
        if site.register_file and not site.helmet:
            message = "to read helmets, 'symbols.item' must name a required item whose part is head"
            raise error(("register",), message)
        for name, item in site.require.items():
            others = set(map(normalize_name, (*item.missing, *site.person)))
            if conflicting := [worn for worn in item.worn if normalize_name(worn) in others]:
                raise error(
                    ("require", name), f"the class '{min(conflicting)}' is given two meanings"
                )
        rules: list[tuple[Keys, tuple[str, ...]]] = [(("elsewhere",), site.elsewhere or ())]
        rules += [(("zones", name, "require"), zone.require) for name, zone in site.zones.items()]
        for keys, items in rules:
            if unknown := [item for item in items if item not in site.require]:
                raise error(keys, f"'{unknown[0]}' is not among the items under 'require'")
        for name, zone in site.zones.items():
            if zone.camera is not None and zone.camera not in site.cameras:
                raise error(("zones", name, "camera"), f"'{zone.camera}' is not among 'cameras'")

    def get_alert_channels(self) -> dict[str, AlertChannel]:
        """Return the configured channels by name, with the secrets in their URLs filled in."""
        channels = {}
        for name, scheme in (("webhook", "http"), ("mqtt", "mqtt")):
            if channel := getattr(self.site, name):
                url = self.expand_secrets(channel.url, name, "url")
                if not _is_valid_url(url, scheme):
                    message = f"'{name}.url' must be an {scheme} or {scheme}s address"
                    raise self.file.create_error(
                        (name, "url"), f"{message}, with any password percent-encoded"
                    )
                channels[name] = channel.model_copy(update={"url": url})
        return channels


def _is_valid_url(url: str, scheme: str) -> bool:
    try:
        parts = urlsplit(url)
        return bool(
            re.fullmatch(rf"{scheme}s?://[!-~]+", url) and parts.hostname and parts.port != 0
        )
    except ValueError:
        return False
