"""Compares the pretrained backbones' features with their publishers' own code.

    python benchmarks/backbones.py PEER/bin/python photo.jpg

PEER is an environment that has torch, timm and transformers.
"""

import subprocess
import sys
import tempfile

import cv2
import jax
import numpy as np

from jaxdet.models import registry
from jaxdet.models.weights.pretrained import BACKBONES, fetch_backbone, load_backbone
from jaxdet.models.yolo.network import initialize_variables
from jaxdet.runtime.implementations import select_implementations

PUBLISHERS = """
import sys, numpy as np, timm, torch, transformers
torch.set_grad_enabled(False)
x = (np.load(sys.argv[1] + "/input.npy") - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
x = torch.tensor(x).float().permute(0, 3, 1, 2)
for name, repository in [
    ("efficient-yolo", "efficientnet_b0.ra_in1k"),
    ("mobilenetv4-yolo", "mobilenetv4_conv_small.e2400_r224_in1k"),
]:
    model = timm.create_model(repository, pretrained=True).eval()
    y, levels = model.bn1(model.conv_stem(x)), {}
    for stage in model.blocks[: 7 if name == "efficient-yolo" else 4]:
        y = stage(y)
        levels[y.shape[2]] = y.permute(0, 2, 3, 1)
    np.savez(sys.argv[1] + "/" + name, *list(levels.values())[-3:])
x = torch.nn.functional.interpolate(x, scale_factor=14 / 16, mode="bilinear")
tokens = transformers.AutoModel.from_pretrained("facebook/dinov2-small")(x).last_hidden_state
np.savez(sys.argv[1] + "/dinov2-yolo", tokens[:, 1:].reshape(1, x.shape[2] // 14, -1, 384))
"""


def main(peer, photo):
    images = np.float32(cv2.resize(cv2.imread(photo, cv2.IMREAD_COLOR_RGB), (320, 256))[None] / 255)
    with tempfile.TemporaryDirectory() as directory, select_implementations(jax.default_backend()):
        np.save(f"{directory}/input.npy", images)
        subprocess.run([peer, "-c", PUBLISHERS, directory], check=True)
        for name in ("efficient-yolo", "mobilenetv4-yolo", "dinov2-yolo"):
            published = BACKBONES[name]
            network = registry.create_spec(name, 1).module
            variables = load_backbone(
                published, fetch_backbone(published), initialize_variables(network, seed=0)
            )
            backbone_variables = {
                kind: parts.get("backbone", {}) for kind, parts in variables.items()
            }
            with jax.default_matmul_precision("highest"):
                levels = jax.tree.leaves(
                    jax.jit(network.backbone.apply)(backbone_variables, images)
                )
            pairs = zip(levels, np.load(f"{directory}/{name}.npz").values(), strict=True)
            error = max(
                abs(actual - reference).max() / abs(reference).max() for actual, reference in pairs
            )
            print(f"{published.repository}: the worst error is {error:.1e} of the largest feature")


if __name__ == "__main__":
    main(*sys.argv[1:])
