title: Runs that need a GPU
text: The claims of both papers that runs on a CPU could not decide.
data:
  background: {world: creatures, by: background}
  texture: {world: creatures, by: texture}
  cubes: {world: cubes, train_sizes: [50, 500]}
models:
  supervised, DINOv2 with LoRA:
    preset: supervised
    data: [background, texture]
    settings: {encoder.base: dinov2, encoder.kind: transformer, encoder.lora: true, augment: "off"}
  Transformer, tuned search:
    preset: transformer-vae
    data: background
    replay: true
    variants: [published]
    settings: {published_replay.reuse: 8, published_search: {learning_rate: 0.1, entropy_weight: 0.2, steps: 100}}
  CRL, as published: {preset: paper-p-crl, data: cubes}
figures:
  Fine-tuned DINOv2: {metrics: accuracy, models: "supervised, DINOv2 with LoRA"}
  The published replay and search: {metrics: accuracy, models: "Transformer, tuned search"}
  The published CRL: {metrics: separability}
