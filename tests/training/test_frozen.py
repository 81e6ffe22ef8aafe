from jaxdet.training.config.loading import make_config
from jaxdet.training.frozen import split_frozen


def test_a_frozen_backbone_includes_parameters_that_belong_to_no_layer():
    backbone = {"positions": 1, "block0": {"kernel": 2}}
    head = {"box3": {"kernel": 3}}
    config = make_config(None, {"model": "dinov2-yolo", "backbone.freeze": True})
    trained, frozen = split_frozen({"params": {"backbone": backbone, "head": head}}, config)
    assert trained == {"params": {"head": head}}
    assert frozen == {"params": {"backbone": backbone}}
