"""`Model`: an architecture with its weights and metadata."""

from dataclasses import dataclass, field

from jaxdet.core.class_scores import ClassScores
from jaxdet.data.relabelling import Relabelling
from jaxdet.models import registry
from jaxdet.models.spec import ModelSpec
from jaxdet.models.variable_trees import Variables


@dataclass(frozen=True, eq=False)
class Model:
    """An architecture's name, its variables and its metadata, as a weights file stores them.

    Attributes:
        architecture: a name in the registry. The widths are those of `variables`.
        image_size: the side that it was trained at.
        origin: where its weights came from, earliest first. Licences follow this chain.
        relabelling: how its dataset's classes were changed. Scoring changes them alike.
        class_scores: on validation; empty if they were not recorded.
    """

    architecture: str
    names: tuple[str, ...]
    image_size: int
    variables: Variables
    origin: tuple[str, ...]
    relabelling: Relabelling = field(default_factory=dict)
    class_scores: ClassScores = field(default_factory=dict)

    @property
    def spec(self) -> ModelSpec:
        return registry.create_spec(self.architecture, len(self.names))

    @property
    def keypoints(self) -> int:
        """The number of keypoints per box."""
        return self.spec.count_keypoints(self.variables)
