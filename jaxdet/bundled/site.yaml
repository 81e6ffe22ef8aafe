# What `jaxdet monitor` requires when it is given no site file. Copy it to begin your own.
model: ppe
verifier: ppe-verifier           # scores each head and torso again, in a crop
large_image_size: 960            # for distant people in frames of 1080p and more
person: person
confidence: 0.3
require:
  helmet:
    worn: helmet
    missing: no-helmet
    part: head
    confidence: 0.3
    missing_confidence: 0.3
    close_up_confidence: 0.8     # at close range, this model takes some caps for helmets
    verification_crop: 2         # times the box's side, as the verifier was trained
  vest:
    worn: vest
    missing: no-vest
    part: torso
    confidence: 0.3
    verification_crop: 1.5
