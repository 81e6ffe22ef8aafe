# The offshore paper's ablation (doi:10.1371/journal.pone.0335891) at scale n, under the default
# recipe. The paper's scale is m.
#
#   jaxdet compare offshore-n --data data.yaml --out runs/offshore-n
#
# The paper's figures and ours are in docs/papers/offshore.md.
title: YOLO11n with SFEAF, TSSA and NWD
seeds: 3
arms:
  yolo11n: {model: yolo11n}
  sfeaf: {model: yolo11n-sfeaf}
  tssa: {model: yolo11n-tssa}
  nwd: {model: yolo11n, loss: {nwd: 1}}
  offshore: {model: offshore-yolo11n}
