"""The per-frame pipeline: detect, verify, select workers and judge each item."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

from jaxdet.core.assignment import match_pairs
from jaxdet.core.boxes import compute_iou
from jaxdet.core.class_scores import list_unlearnt_classes
from jaxdet.core.detections import Detections
from jaxdet.core.threads import map_ahead
from jaxdet.inference.detector import Detector, Views
from jaxdet.inference.nms import suppress_across_classes
from jaxdet.io.image_io import Rgb
from jaxdet.monitoring.analysis.association import (
    MIN_SCORE_RATIO,
    Judgement,
    associate_detections,
    create_findings,
)
from jaxdet.monitoring.analysis.body import Body, Box
from jaxdet.monitoring.analysis.cascade import run_second_pass
from jaxdet.monitoring.analysis.health import is_blank, restore_image
from jaxdet.monitoring.analysis.identification import Identifier
from jaxdet.monitoring.analysis.worker_selection import (
    DUPLICATE_IOU,
    WorkerSelection,
    select_workers,
)
from jaxdet.monitoring.site_config import Site
from jaxdet.monitoring.verification.verifier import Verifier
from jaxdet.symbols.reading.accumulator import Identity
from jaxdet.symbols.reading.decoder import Row

Tag = TypeVar("Tag")

SAME_PERSON_IOU = 0.5  # the IoU from which the detector's and the pose model's boxes are one worker
# Of the site's confidence. A lower score is ignored; a higher one can continue a track.
LOW_CONFIDENCE_RATIO = 0.2


class WorkerObservation(NamedTuple):
    """A worker in one image.

    One that `is_low_confidence` only continues a track, and is not judged.

    One that `is_inferred` is a bare head, and its box is an estimate.
    At a site with a register, `row` and `identity` are what this image shows of their stickers.
    """

    body: Body
    items: dict[str, Judgement]
    is_low_confidence: bool = False
    row: Row | None = None
    identity: Identity | None = None
    is_inferred: bool = False

    @property
    def uncertainties(self) -> dict[str, float]:
        return {name: judgement.uncertainty for name, judgement in self.items.items()}


@dataclass(frozen=True)
class FrameAnalyzer:
    """Turns an image into workers, each with a judgement of each item. It has no state.

    Its detectors report down to `get_min_confidence`, since a low score makes a verdict uncertain.

    Attributes:
        unlearnt_items: those that are missing only if a `missing` class is detected.
        verifier: scores the crops of items that have a `verification_crop`; by default, `detector`.
    """

    site: Site
    detector: Detector
    pose_detector: Detector | None = None
    identifier: Identifier | None = None
    unlearnt_items: frozenset[str] = frozenset()
    verifier: Detector | None = None

    @classmethod
    def create(
        cls,
        site: Site,
        detector: Detector,
        pose_detector: Detector | None = None,
        verifier: Detector | None = None,
    ) -> "FrameAnalyzer":
        unlearnt_items = frozenset(
            name
            for name, item in site.require.items()
            if list_unlearnt_classes(detector.class_scores, item.worn, bool(item.missing))
        )
        return cls(site, detector, pose_detector, None, unlearnt_items, verifier)

    @staticmethod
    def get_min_confidence(site: Site) -> float:
        thresholds = [min(site.get_thresholds(name)[:2]) for name in site.require]
        thresholds += [camera.confidence for camera in site.cameras.values() if camera.confidence]
        return MIN_SCORE_RATIO * min(site.confidence, *thresholds)

    def stream(
        self, images: Iterable[tuple[Tag, Rgb]], get_camera: Callable[[Tag], str] | None = None
    ) -> Iterator[tuple[Tag, Rgb, list[WorkerObservation] | None]]:
        """Yield each image's observations; None for a dark or blank one with no worker.

        `get_camera` maps a tag to the name of the camera whose settings apply.
        """
        for tag, rgb, detections, poses in self.run_first_pass(images):
            site = self.site.apply_camera(get_camera(tag)) if get_camera else self.site
            observations, _ = replace(self, site=site).analyze_detections(detections, poses, rgb)
            has_worker = not all(observation.is_low_confidence for observation in observations)
            yield tag, rgb, observations if has_worker or not is_blank(rgb) else None

    def run_first_pass(
        self, images: Iterable[tuple[Tag, Rgb]]
    ) -> Iterator[tuple[Tag, Rgb, Detections, Detections | None]]:
        """Yield each image's detections, with the site's items verified, and any poses."""

        def verify_detections(row: Any) -> tuple[Tag, Rgb, Rgb, Detections]:
            (tag, rgb), restored, detections = row
            for item in items:
                detections = verifier.verify_item(item, restored, detections)
            return tag, rgb, restored, detections

        verifier = Verifier(self.verifier or self.detector)
        items = [item for item in self.site.require.values() if item.verification_crop]
        results = self.detect_unverified((row, row[1]) for row in images)
        rows = map_ahead(verify_detections, results) if items else map(verify_detections, results)
        if (pose_detector := self.pose_detector) is None:
            return ((tag, rgb, detections, None) for tag, rgb, _, detections in rows)
        posed = pose_detector.stream(
            map_ahead(lambda row: (row, pose_detector.preprocess_image(row[2])), rows)
        )
        return ((tag, rgb, detections, poses) for (tag, rgb, _, detections), poses in posed)

    def detect_unverified(
        self, images: Iterable[tuple[Tag, Rgb]]
    ) -> Iterator[tuple[Tag, Rgb, Detections]]:
        """Yield each image as `restore_image` leaves it, and the detector's output for that."""

        def restore_and_preprocess(row: tuple[Tag, Rgb]) -> tuple[tuple[Tag, Rgb], Views]:
            restored = restore_image(row[1])
            return (row[0], restored), self._select_detector(restored).preprocess_image(restored)

        results = self.detector.stream(map_ahead(restore_and_preprocess, images))
        return ((tag, restored, detections) for (tag, restored), detections in results)

    def _select_detector(self, rgb: Rgb) -> Detector:
        """Return the detector, at the site's `large_image_size` if that applies to the image."""
        size = self.site.large_image_size
        if size and max(rgb.shape) >= 2 * size and not self.detector.tile:
            own_size = self.detector.image_size
            if isinstance(own_size, int) and own_size < size:  # a fixed size is a pair
                return replace(self.detector, image_size=size)
        return self.detector

    def analyze_detections(
        self, detections: Detections, poses: Detections | None, rgb: Rgb
    ) -> tuple[list[WorkerObservation], Detections]:
        """Return the workers, and the detections with any that the cascade added."""
        site = self.site
        size = (rgb.shape[1], rgb.shape[0])
        bodies, inferred_bodies, low_confidence_bodies = self._find_workers(detections, poses, size)
        thresholds = {name: site.get_thresholds(name) for name in site.require}
        scale = self._select_detector(rgb).compute_scale(size)
        findings = {
            name: create_findings(bodies, item, scale, name not in self.unlearnt_items)
            for name, item in site.require.items()
        }

        def associate_items(detections: Detections) -> None:
            for name, item in site.require.items():
                associate_detections(findings[name], bodies, detections, item, thresholds[name])

        associate_items(detections)
        if site.cascade:
            queries = [
                (side, item.worn + item.missing)
                for name, item in site.require.items()
                for sides in findings[name]
                for side in sides
                if side.worn < thresholds[name].worn and side.missing < thresholds[name].missing
            ]
            associate_items(detections := run_second_pass(self.detector, rgb, detections, queries))
        observations = []
        for index, body in enumerate(bodies):
            judgements = {
                name: Judgement.from_findings(findings[name][index], thresholds[name])
                for name in site.require
            }
            observations.append(WorkerObservation(body, judgements))
        if self.identifier and site.helmet:
            helmets = [sides[0].box for sides in findings[site.helmet]]
            observations = self._identify_workers(observations, helmets, rgb)
        unknown = dict.fromkeys(site.require, Judgement("unobservable"))
        bare_head = unknown | {str(site.helmet): Judgement("missing")}
        observations += [WorkerObservation(x, bare_head, is_inferred=True) for x in inferred_bodies]
        observations += [
            WorkerObservation(x, unknown, is_low_confidence=True) for x in low_confidence_bodies
        ]
        return observations, detections

    def _find_workers(
        self, detections: Detections, poses: Detections | None, size: tuple[int, int]
    ) -> WorkerSelection:
        site = self.site
        if not (head_item := site.helmet):
            bodies = self.find_bodies(detections, poses, size)
            confident = [body for body in bodies if body.score >= site.confidence]
            return WorkerSelection(confident, [], bodies[len(confident) :])
        # Each pose goes to one box, which must not then be removed as a duplicate.
        candidates = self.find_bodies(detections, poses, size, DUPLICATE_IOU if poses else 1.0)
        rules = (site.require[head_item], site.get_thresholds(head_item), size)
        return select_workers(candidates, site.confidence, detections, *rules)

    def _identify_workers(
        self, observations: list[WorkerObservation], helmets: list[Box | None], rgb: Rgb
    ) -> list[WorkerObservation]:
        """Return `observations` with the sticker readings of those whose helmet is worn."""
        assert self.identifier
        assert self.site.helmet
        if self.identifier.mode == "paper":
            bodies = [observation.body for observation in observations]
            helmets = self.identifier.find_helmets(self.detector, rgb, bodies)
        worn_helmets = [
            box if observation.items[self.site.helmet].verdict == "worn" else None
            for observation, box in zip(observations, helmets, strict=True)
        ]
        readings = self.identifier.read_stickers(rgb, worn_helmets)
        return [
            observation._replace(row=row, identity=identity)
            for observation, (row, identity) in zip(observations, readings, strict=True)
        ]

    def find_bodies(
        self,
        detections: Detections,
        poses: Detections | None,
        size: tuple[int, int],
        max_iou: float = DUPLICATE_IOU,
    ) -> list[Body]:
        """Return the bodies by descending score, after NMS at `max_iou`.

        A pose model adds keypoints to the person class's boxes.
        """
        site = self.site
        people = detections[detections.labels.isin(site.person)] if site.person else poses
        assert people is not None
        people = people[people.scores >= LOW_CONFIDENCE_RATIO * site.confidence]
        people = suppress_across_classes(people, max_iou)
        bodies = [
            Body(tuple(box), score, None, size)
            for box, score in zip(people.boxes.tolist(), people.scores.tolist(), strict=True)
        ]
        if poses is not None and poses.keypoints is not None:
            overlaps = compute_iou(people.boxes[:, None], poses.boxes[None]) * (
                poses.scores >= LOW_CONFIDENCE_RATIO * site.confidence
            )
            for row, column in match_pairs(overlaps):
                if overlaps[row, column] >= SAME_PERSON_IOU:
                    bodies[row] = replace(bodies[row], keypoints=poses.keypoints[column])
        return bodies
