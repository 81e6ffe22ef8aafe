"""The public datasets that the bundled model is trained on, and how each one's labels are used."""

from dataclasses import dataclass

CLASS_NAMES = (
    *("helmet", "no-helmet", "no-vest", "person", "vest"),
    *("gloves", "no-gloves", "goggles", "no-goggles", "boots"),
)
HEAD_CLASSES = ("helmet", "no-helmet")

# In `ppes`, the camera "PP-2 PRODUCT PUMP" is left out, to measure adaptation to a new site.
RESERVED_CAMERA = ("ppes", r"(MX|N|NX|Nhh|helmet|p)[^A-Za-z].*")


@dataclass(frozen=True)
class Source:
    """One public dataset of the corpus.

    Attributes:
        archives: each `(GitHub repository, commit, *paths)`, extracted into the download directory.
        data: the dataset's path in the download directory.
        rename: the corpus's class for each of the dataset's. Other classes are dropped.
        weight: the sampling weight of each image.
        splits: those that are used.
        stems: a pattern for the file stems that are used.
        stride: one in this many images is used, for videos and for noisy labels.
        absent: classes of which the images show no instance. Images with no label are skipped.
        boxes_whole_heads: its head boxes reach the chin, and are cut to the corpus's convention.
        incomplete: classes that count as labelled only in images that have a box of them.
        is_reflection_padded: its images were padded to squares by reflection.
        is_scored: it is varied enough to contribute validation images.
        is_mined: `corpus.mining` writes it, and until then the corpus is built without it.
    """

    name: str
    archives: tuple[tuple[str, ...], ...]
    data: str
    rename: dict[str, str]
    weight: float
    splits: tuple[str, ...] = ("train", "val", "test")
    stems: str = ".*"
    stride: int = 1
    absent: tuple[str, ...] = ()
    boxes_whole_heads: bool = False
    incomplete: tuple[str, ...] = ()
    is_reflection_padded: bool = False
    is_scored: bool = True
    is_mined: bool = False

    @property
    def dataset_name(self) -> str:
        """The name of its download directory, and its name in a list of reserved images."""
        return self.name.partition("+")[0]


# COCO's training images at 256 pixels, and its people's boxes and keypoints, for `corpus.mining`.
MINING_ARCHIVES = (
    ("hai4h/cnn-edge-detection", "a2978a70", "train2017"),
    ("Jar-17/yolov7_for_baseball", "3b2e46c", "labels/train2017"),
)

_PPES = (("Baiokis/model", "d3e69d61", "PPEs-8"),)
# COCO's skiers and ball players do wear gloves, goggles and boots.
_ABSENT_FROM_COCO = ("helmet", "vest")
_SAFETY_CLASSES = {name: name for name in CLASS_NAMES[:5]}

# Of two duplicate images, the one in the earlier source is kept, so fuller labels come first.
SOURCES = (
    Source("construction-safety", (), "data.yaml", _SAFETY_CLASSES, 6, splits=("train",)),
    Source(
        "shel5k",
        (
            ("fengzihao2002/FTQ-DETR", "c43ee529", "data/SHEL5K_COCO6"),
            ("jomarkow/Safety-Helmet-Detection", "a015782e", "data/images"),
        ),
        "data",
        {"head_with_helmet": "helmet", "head": "no-helmet"}
        | {"person_with_helmet": "person", "person_no_helmet": "person"},
        2.5,
        boxes_whole_heads=True,
        is_reflection_padded=True,
    ),
    Source(
        "construction-site-safety",
        (
            (
                "JoyKarmoker/Construction-Site-Safety-PPE-Detection",
                "7f95a728",
                "Train/Construction_Site_Safety",
            ),
        ),
        "Train/Construction_Site_Safety",
        {"Hardhat": "helmet", "NO-Hardhat": "no-helmet", "Person": "person"}
        | {"Safety Vest": "vest", "NO-Safety Vest": "no-vest"},
        2,
    ),
    Source(
        "gdut-hwd",
        (("LP940708/safety-helmet-detection", "10be61c9", "data"),),
        "data",
        dict.fromkeys(("blue", "red", "white", "yellow"), "helmet") | {"none": "no-helmet"},
        1.3,
        boxes_whole_heads=True,
    ),
    Source(
        "shwd",
        (("NTTDataCloud/SafetyHelmetSagemaker", "8bae670a", "Annotations", "JPEGImages"),),
        ".",
        {"hat": "helmet", "person": "no-helmet"},
        0.7,
        stems=r"(?!Part[AB]_).*",  # those are for research only
        boxes_whole_heads=True,
    ),
    Source(
        "hard-hat-workers",
        (("dngsein/Hardhat", "f6853957", "train", "valid", "test"),),
        ".",
        {"0": "helmet", "1": "no-helmet"},
        0.7,
        splits=("train",),
        boxes_whole_heads=True,
        incomplete=("no-helmet",),
    ),
    Source(
        "coco",
        (("Tdzdele/COCO3200-Dataset", "6d971210"),),
        "COCO3200.yaml",
        {"person": "person"},
        1.3,
        absent=_ABSENT_FROM_COCO,
    ),
    Source(
        "voc",
        (("nader-bitstrapped-com/pascal-voc-2012", "df6238e6", "VOCdevkit"),),
        "VOCdevkit/VOC2012",
        {"person": "person"},
        0.8,
        splits=("train", "val"),
        absent=(*_ABSENT_FROM_COCO, "gloves", "goggles", "boots"),
    ),
    Source(
        "coco-hats",
        (),
        "data.yaml",
        {"person": "person"},
        0.3,
        absent=_ABSENT_FROM_COCO,
        is_mined=True,
    ),
    Source(
        "ppe-1",
        (("janani151/PPE_Detection", "8091b40a", "PPE/datasets"),),
        "PPE/datasets",
        {"0": "boots", "1": "goggles", "2": "gloves", "3": "helmet", "4": "vest"},
        7,
    ),
    Source(
        "eep",
        (("itshisher/YOLO_object_detection_project", "f13bb151", "EEP_Detection-1"),),
        "EEP_Detection-1/data.yaml",
        {"3": "vest", "6": "goggles", "8": "gloves", "9": "boots"},
        1.5,
        incomplete=("vest", "goggles", "gloves", "boots"),
    ),
    Source(
        "helmet-jacket",
        (("vikrammm24/Team-XSparks-MIT", "74306f13", "safety-Helmet-Reflective-Jacket"),),
        "safety-Helmet-Reflective-Jacket",
        {"Reflective-Jacket": "vest"},
        0.4,
        stride=6,
        incomplete=("vest",),
        is_scored=False,
    ),
    Source(
        "ppes+gloves",
        _PPES,
        "PPEs-8",
        {"glove": "gloves", "no_glove": "no-gloves"},
        1,
        stems=r"(PP02img|fglov|goggle|img|nglov).*",
        stride=3,
        is_scored=False,
    ),
    Source(
        "ppes+goggles",
        _PPES,
        "PPEs-8",
        {"goggles": "goggles", "no_goggles": "no-goggles"},
        1,
        stems=r"(packing|kp).*",
        stride=6,
        is_scored=False,
    ),
)
