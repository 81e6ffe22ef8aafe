# The offshore paper's ablation (doi:10.1371/journal.pone.0335891) at scale m, under the default
# recipe. The paper's scale is m.
#
#   jaxdet compare offshore-m --data data.yaml --out runs/offshore-m
#
# The paper's figures and ours are in docs/papers/offshore.md.
title: YOLO11m with SFEAF, TSSA and NWD
seeds: 3
arms:
  yolo11m: {model: yolo11m}
  sfeaf: {model: yolo11m-sfeaf}
  tssa: {model: yolo11m-tssa}
  nwd: {model: yolo11m, loss: {nwd: 1}}
  offshore: {model: offshore-yolo11m}
