title: Replay and search, as published and ours (Brady et al., figure 6)
scales:
  cpu:
    text: >-
      Drawn creatures at 32 px. The published search is slow, so models that have it are scored on 300 or 100 images of
      each split. The published replay has all its steps, and on the Transformer it shows each decoded scene 8 times. As
      in the paper, textures get no replay. The tuned search is the published one, with a rate and an entropy weight
      chosen on val.
    data:
      background: {world: creatures, by: background}
      texture: {world: creatures, by: texture}
    models:
      layered: &layered
        preset: layered
        data: background
        replay: true
        variants: [ours, published]
        settings: {test_images: 300}
      layered, no replay: {<<: *layered, data: texture, replay: false}
      layered, tuned search:
        preset: layered
        variants: [ours, published]
        settings: {test_images: 300, published_search: &tuned {learning_rate: 0.1, entropy_weight: 0.2}}
      cross-attention: {preset: cross-attention, data: background, replay: true}
      cross-attention, no replay: {preset: cross-attention, data: texture}
      cross-attention, 100 images: &few
        preset: cross-attention
        data: background
        variants: [ours, published]
        settings: {test_images: 100}
      cross-attention, 100 images, tuned search: {<<: *few, settings: {test_images: 100, published_search: *tuned}}
      Transformer: {preset: transformer-vae, data: background, replay: true}
      Transformer, 100 images: {<<: *few, preset: transformer-vae, variants: [published]}
      Transformer, tuned search:
        preset: transformer-vae
        data: background
        replay: true
        variants: [published]
        settings: {test_images: 100, published_replay.reuse: 8, published_search: {<<: *tuned, steps: 100}}
      DINOv2: {preset: pretrained, data: background, replay: true}
    figures:
      Unseen backgrounds: {metrics: accuracy, data: background}
      Unseen textures: {metrics: accuracy, data: texture}
      Accuracy against the compute for an image: {metrics: accuracy, splits: ood, against: seconds/image}
      Accuracy against the compute for training:
        metrics: accuracy
        splits: ood
        data: background
        models: [layered, cross-attention, DINOv2]
        methods: [encoder, replay]
        against: seconds/training
  paper:
    text: >-
      The VAEs of the encoders study, on PUG. As in the paper, textures get 700 steps of search and no replay. Where the
      paper gives two values, the presets take the first.
    data:
      background: {path: pug, resolution: 224, by: background}
      texture: {path: pug, resolution: 224, by: texture}
    models:
      scratch: &scratch
        preset: paper-g-vae
        data: background
        replay: true
        variants: [ours, published]
        vary: {encoder.kind: [transformer, slot-attention]}
      pretrained: &pretrained
        preset: paper-g-vae
        data: background
        replay: true
        variants: [ours, published]
        vary:
          encoder.base: [dinov1, ijepa, dinov2, clip, siglip2]
          encoder.kind: [transformer, slot-attention]
          encoder.lora: [false, true]
      scratch, no replay: {<<: *scratch, data: texture, replay: false, settings: {published_search.steps: 700}}
      pretrained, no replay: {<<: *pretrained, data: texture, replay: false, settings: {published_search.steps: 700}}
    figures:
      Unseen backgrounds: {metrics: accuracy, data: background, splits: ood, best_of: [encoder.kind, encoder.lora]}
      Unseen textures: {metrics: accuracy, data: texture, splits: ood, best_of: [encoder.kind, encoder.lora]}
      Accuracy against the compute for an image:
        metrics: accuracy
        splits: ood
        models: [scratch, "scratch, no replay"]
        against: seconds/image
      Accuracy against the compute for training:
        metrics: accuracy
        splits: ood
        models: scratch
        methods: [encoder, replay]
        against: seconds/training
