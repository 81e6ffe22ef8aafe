"""Zone lookup, which determines the items required of a worker."""

import cv2
import numpy as np

from jaxdet.monitoring.analysis.body import Body
from jaxdet.monitoring.site_config import Site


def get_required_items(site: Site, camera: str, body: Body) -> tuple[str | None, tuple[str, ...]]:
    """Return the zone that a worker's feet are in, and the items that they must wear there."""
    if not site.applies_zones(camera):
        return None, tuple(site.require)
    x1, _, x2, y2 = body.box
    feet = (x1 + x2) / 2 / body.size[0], min(y2 / body.size[1], 1)
    zones = [
        name
        for name, zone in site.zones.items()
        if zone.camera in (None, camera)
        and cv2.pointPolygonTest(np.array(zone.polygon, np.float32), feet, False) >= 0
    ]
    if not zones:
        return None, tuple(site.require) if site.elsewhere is None else site.elsewhere
    required = {item for name in zones for item in site.zones[name].require}
    return ", ".join(zones), tuple(item for item in site.require if item in required)
