"""Creating a model and a data loader for your own training loop."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from jaxdet.api.common import Location, require_jax
from jaxdet.core.errors import JaxdetError
from jaxdet.data.reading import read_dataset

if TYPE_CHECKING:
    from jaxdet.training.functional import DataLoader, FunctionalModel


def create_data_loader(
    data: Location,
    *,
    image_size: int = 640,
    batch_size: int = 16,
    seed: int = 0,
    device: str = "auto",
    skip_invalid: bool = False,
    **settings: Any,
) -> "DataLoader":
    """Return the batches that `train` would draw from the train split of `data`.

    Args:
        settings: as for `train`: `augmentation`, `classes`, and `epochs`, which sets the default
            augmentation's strength and when mosaics stop.
    """
    require_jax()
    from jaxdet.training.config.loading import make_config
    from jaxdet.training.config.recipe import DatasetStatistics, resolve_config
    from jaxdet.training.data.images import load_images
    from jaxdet.training.data.loader import TrainDataLoader
    from jaxdet.training.device_selection import create_mesh
    from jaxdet.training.functional import DataLoader

    arguments = {"data": data, "image_size": image_size, "batch_size": batch_size, "seed": seed}
    config = make_config(None, arguments | settings)
    mesh = create_mesh(config, device)
    dataset = config.classes.apply(read_dataset(data, ("train", "val"), keypoints=config.pose))
    images = load_images(dataset, config.image_size, skip_invalid)
    config = resolve_config(
        config, DatasetStatistics.measure(dataset, images.train), None, mesh.devices[0]
    )
    is_resident = mesh.can_hold(images.size)
    loader = TrainDataLoader(images.train, config, mesh, is_resident, len(dataset.classes))
    return DataLoader(loader, dataset.classes, mesh.devices[0])


def create_model(
    model: str | Callable[..., Any] | None = None,
    *,
    class_names: Sequence[str],
    weights: Location | None = None,
    forward_mode: bool = True,
    device: str = "auto",
    **settings: Any,
) -> "FunctionalModel":
    """Return a model whose `init`, `apply` and `compute_loss` are pure JAX functions.

    Args:
        model: a name from `list_models`, or a function that returns a `ModelSpec`. By default,
            the architecture of `weights`.
        weights: what `init` starts from, as for `train`.
        forward_mode: whether `jax.jvp` of the loss must work. False uses the trainer's faster
            gradients, which still allow `jax.jvp` of a gradient.
        settings: as for `train`: `loss`, `backbone` and `box_reach`.
    """
    require_jax()
    from jaxdet.runtime.devices import open_devices
    from jaxdet.training.config.loading import make_config
    from jaxdet.training.config.recipe import resolve_model
    from jaxdet.training.functional import FunctionalModel
    from jaxdet.training.run import read_source

    if isinstance(class_names, str) or not class_names:
        raise JaxdetError(f"class_names must be a non-empty list of names, not {class_names!r}")
    first_device = open_devices(device)[0]
    config = make_config(None, {"model": model, "weights": weights} | settings)
    source = read_source(config)
    config = resolve_model(config, source)
    return FunctionalModel(config, tuple(class_names), source, first_device, forward_mode)
