"""Executes the notebooks here, briefly, on rendered scenes. It needs the `dev` extra.

    python colab/run.py

Cells tagged `colab` are left out, and the one tagged `parameters` is added to.
"""

import shutil
import tempfile
from pathlib import Path

import nbclient
import nbformat

from jaxdet.data.synthetic import write_clip, write_dataset


def main(drive: Path) -> None:
    data = write_dataset(drive / "dataset", train=40, val=8, size=128)
    shutil.make_archive(str(drive / "dataset"), "zip", data.parent)
    write_clip(drive / "clip.mp4", size=128, seconds=2)
    short = {"DRIVE": str(drive), "LOCAL": str(drive / "local"), "DATA": f"{drive}/dataset.zip"}
    short |= {"EPOCHS": 1, "IMAGE_SIZE": 64, "BATCH_SIZE": 8, "SEEDS": 1}
    for name, substitutions in {
        "train": {},
        "own-loop": {},
        "compare": {"LEARNING_RATES": {"adamw": [0.001], "muon": [0.002]}},
        "monitor": {"VIDEO": f"{drive}/clip.mp4"},
    }.items():
        notebook = nbformat.read(Path(__file__).with_name(f"{name}.ipynb"), 4)
        for cell in notebook.cells:
            if "parameters" in cell.metadata.get("tags", ()):
                cell.source += f"\nglobals().update({short | substitutions!r})"
        nbclient.NotebookClient(notebook, skip_cells_with_tag="colab").execute()
        print(f"{name}.ipynb ran.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory))
