title: Structured against unstructured decoders under search (Brady et al., figure 9)
figures:
  Accuracy before and after search: {metrics: accuracy}
  Reconstruction error: {metrics: mse, splits: ood}
scales:
  cpu:
    text: >-
      Drawn creatures at 32 px. Both decoders are under our glimpse encoder, and the unstructured one needs three times
      the steps. The published search takes 300 steps, so models that have it are scored on 100 images of each split.
      The tuned one differs in its rate and entropy weight, which were chosen on val, as were the settings of ours.
    data:
      background: {world: creatures, by: background}
      ten seeds: {world: creatures, by: background, model_seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]}
    models:
      structured: {preset: cross-attention, data: background, variants: [ours, published], settings: {test_images: 100}}
      structured, tuned search:
        preset: cross-attention
        data: background
        variants: [ours, published]
        settings: {test_images: 100, published_search: &tuned {learning_rate: 0.1, entropy_weight: 0.2}}
      structured, all images: {preset: cross-attention, data: ten seeds}
      unstructured, all images:
        preset: cross-attention
        data: ten seeds
        steps: 15000
        settings: &flat
          decoder: {kind: flat, width: 32}
          loss.pixel_share: 1
          search: {learning_rate: 0.01, prior_weight: 0.00001, pixel_share: 1}
      unstructured:
        preset: cross-attention
        data: background
        steps: 15000
        variants: [ours, published]
        settings: {<<: *flat, test_images: 100}
      unstructured, tuned search:
        preset: cross-attention
        data: background
        steps: 15000
        variants: [published]
        settings: {<<: *flat, test_images: 100, published_search: *tuned}
    figures:
      Accuracy before and after search: {metrics: accuracy, data: background}
      Reconstruction error: {metrics: mse, splits: ood, data: background}
      Accuracy on all images: {metrics: accuracy, data: ten seeds}
  paper:
    text: PUG at 224 px, with encoders trained from scratch and 750 steps of the published search.
    data:
      background: {path: pug, resolution: 224, by: background}
    models:
      structured:
        preset: paper-g-vae
        variants: [ours, published]
        settings: {encoder.kind: transformer, published_search.steps: 750}
      unstructured: {preset: paper-g-unstructured, variants: [ours, published]}
