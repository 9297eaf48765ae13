title: Pretraining and replay on photographs (Brady et al.'s figures 5 and 6, with our replay)
text: >-
  A readout on each frozen base, fitted on the dataset `photos` in the results folder. Its test pictures should
  show classes on backgrounds that `train` lacks. One DINOv2 finds the objects for all bases, so they are replayed the
  same scenes. Class labels fit the readout and balance replay.
data:
  photographs: {path: photos}
models:
  ResNet-50: {preset: probe, replay: true, steps: 400, settings: {base: microsoft/resnet-50}}
  ViT-B: {preset: probe, replay: true, steps: 400, settings: {base: google/vit-base-patch16-224}}
  DINOv2-S: {preset: probe, replay: true, steps: 400, settings: {base: dinov2}}
  DINOv2-B: {preset: probe, replay: true, steps: 400, settings: {base: facebook/dinov2-base}}
  SigLIP2-B: {preset: probe, replay: true, steps: 400, settings: {base: siglip2}}
figures:
  Seen and unseen combinations: {metrics: accuracy, splits: [id, ood]}
  The worst group: {metrics: accuracy/worst-group}
