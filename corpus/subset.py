"""Write a weighted sample of the corpus, for a stage that is shorter than one epoch.

python -m corpus.subset CORPUS/data.yaml --probability 0.11
"""

from pathlib import Path

import numpy as np
import tyro
import yaml


def write_subset(
    data: Path, /, probability: float, sources: tuple[str, ...] = (), classes: tuple[str, ...] = ()
) -> None:
    """Write `subset.yaml` beside `data`. Only the first scored source keeps its validation images.

    Args:
        probability: Of keeping a training image, for each unit of its source's weight.
        sources: The names of those to draw from; by default, all.
        classes: The only ones that count as labelled; by default, all that a source labels.
    """
    description = yaml.safe_load(data.read_text())
    rng = np.random.default_rng(0)
    subsets = []
    for source in description["sources"]:
        labelled = [name for name in source["labelled"] if name in classes or not classes]
        if not labelled or (sources and Path(source["data"]).parts[0] not in sources):
            continue
        path = data.parent / source["data"]
        lines = path.with_name("train.txt").read_text().splitlines(keepends=True)
        selected = [line for line in lines if rng.random() < probability * source["weight"]]
        if len(selected) < 10:  # too few to be sure of including a label
            continue
        path.with_name("subset.txt").write_text("".join(selected))
        subset = {"names": description["names"], "train": "subset.txt"}
        is_scored = source["score"] and not any(x["score"] for x in subsets)
        subset |= {"val": "val.txt"} if is_scored else {}
        path.with_name("subset.yaml").write_text(yaml.safe_dump(subset))
        relative_path = Path(source["data"]).with_name("subset.yaml").as_posix()
        changes = {"data": relative_path, "labelled": labelled, "weight": 1, "score": is_scored}
        subsets.append(source | changes)
    data.with_name("subset.yaml").write_text(yaml.safe_dump(description | {"sources": subsets}))


if __name__ == "__main__":
    tyro.cli(write_subset)
