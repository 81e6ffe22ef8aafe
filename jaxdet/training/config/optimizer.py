"""The settings of each optimizer. A learning rate of None is left to the recipe."""

from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field

from jaxdet.core import plugins
from jaxdet.core.base_config import (
    BaseConfig,
    Count,
    Fraction,
    Momentum,
    NonNegative,
    Positive,
    create_validator,
)

Estimator = Literal["hutchinson", "gauss-newton"]


class Sgd(BaseConfig):
    """Nesterov momentum, with the values that the papers' baselines use."""

    name: Literal["sgd"] = "sgd"
    learning_rate: Positive | None = None
    momentum: Momentum = 0.937
    weight_decay: NonNegative = 0.0005  # for 64 images an update, and in proportion
    warmup_momentum: Momentum = 0.8
    warmup_bias_rate: NonNegative = 0.1


class AdamW(BaseConfig):
    name: Literal["adamw"] = "adamw"
    learning_rate: Positive | None = None
    momentum: Momentum = 0.9
    beta2: Momentum = 0.999
    weight_decay: NonNegative = 0.01


class Muon(BaseConfig):
    """Muon for the kernels that mix channels inside the network, and Adam for the rest."""

    name: Literal["muon"] = "muon"
    learning_rate: Positive | None = None
    momentum: Momentum = 0.9
    weight_decay: NonNegative = 0.01


class SecondOrder(BaseConfig):
    """The settings of an optimizer that takes estimates of the Hessian's diagonal."""

    hessian_every: Count = 10
    hessian_share: Annotated[float, Field(gt=0, le=1)] = 0.25  # of a batch's images


class Sophia(SecondOrder):
    """Sophia with Hutchinson's estimator, and the SC-YOLO paper's values."""

    name: Literal["sophia"] = "sophia"
    learning_rate: Positive | None = None
    momentum: Momentum = 0.96
    beta2: Momentum = 0.99
    gamma: Positive = 0.01
    weight_decay: NonNegative = 0.15
    curvature: bool = True  # False is the control: h stays 0, and every step is a sign
    correct_bias: bool = False
    unclipped_target: Fraction = 0.0

    @property
    def estimator(self) -> Estimator | None:
        kind: Estimator = "hutchinson" if self.name == "sophia" else "gauss-newton"
        return kind if self.curvature else None


class SophiaG(Sophia):
    """Sophia with the Gauss–Newton–Bartlett estimator."""

    name: Literal["sophia-g"] = "sophia-g"  # type: ignore[assignment]
    hessian_share: Annotated[float, Field(gt=0, le=1)] = 0.5


class Custom(SecondOrder):
    """The Optax transformation `factory(learning_rate=…, **numbers, **arguments)`.

    Attributes:
        numbers: are passed as JAX scalars, so changing one compiles nothing.
        arguments: are passed as they are.
        estimator: if set, `update` also gets `hessian=`, as Sophia's does.
    """

    name: Literal["custom"] = "custom"
    factory: Annotated[
        str, BeforeValidator(plugins.get_reference), create_validator(plugins.validate_reference)
    ]
    learning_rate: Positive
    numbers: dict[str, float] = Field(default_factory=dict)
    arguments: dict[
        str, Annotated[bool | int | float | str, BeforeValidator(plugins.parse_value)]
    ] = Field(default_factory=dict)
    estimator: Estimator | None = None


AnyOptimizer = Muon | AdamW | Sgd | Sophia | SophiaG | Custom
KINDS: dict[str, type[BaseConfig]] = {
    kind.model_fields["name"].default: kind for kind in get_args(AnyOptimizer)
}
DEFAULT = Muon()


def expand_optimizer_name(value: Any) -> Any:
    """Expand `optimizer: sgd` to `optimizer: {name: sgd}`."""
    if isinstance(value, str):
        return {"name": value}
    return {"name": DEFAULT.name} | value if isinstance(value, dict) else value


Optimizer = Annotated[
    AnyOptimizer, Field(discriminator="name"), BeforeValidator(expand_optimizer_name)
]
