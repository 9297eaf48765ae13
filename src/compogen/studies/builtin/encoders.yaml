title: Encoders alone on unseen combinations (Brady et al., figure 5)
scales:
  cpu:
    text: >-
      Drawn creatures at 32 px, with a small ViT and frozen DINOv2-small. The supervised models have the paper's slot
      encoders, and no augmentation unless they say so. Copy-and-paste uses the true masks, and is an upper reference.
      The VAEs have the paper's decoder. One has its Transformer encoder, with our aids to binding. The others have our
      glimpse and groups encoders, so they differ from the supervised models in more than their objective.
    data:
      background: {world: creatures, by: background}
      texture: {world: creatures, by: texture}
      object: {world: creatures, by: object}
    models:
      supervised, scratch:
        preset: supervised
        settings: {augment: "off"}
        vary: {encoder.kind: [transformer, slot-attention]}
      supervised, scratch, short:
        preset: supervised
        steps: 1600
        settings: {augment: "off", training.learning_rate: 0.008}
      supervised, augmented:
        preset: supervised
        vary: {augment: [usual, copy-paste]}
      supervised, augmented, long: {preset: supervised, steps: 15000, data: object}
      supervised, DINOv2:
        preset: supervised
        settings: {encoder.base: dinov2, encoder.kind: transformer}
      VAE, scratch: {preset: cross-attention}
      VAE, Transformer: {preset: transformer-vae, data: background}
      VAE, DINOv2: {preset: pretrained}
    figures:
      Unseen combinations: {metrics: accuracy, splits: ood, methods: [supervised, encoder], best_of: encoder.kind}
      Seen combinations: {metrics: accuracy, splits: id, methods: [supervised, encoder]}
  paper:
    text: PUG at 224 px with the published settings. Where the paper gives two values, the presets take the first.
    data:
      background: {path: pug, resolution: 224, by: background}
      texture: {path: pug, resolution: 224, by: texture}
      object: {path: pug, resolution: 224, by: object}
    models:
      supervised, scratch: &scratch
        preset: paper-g-supervised
        vary: {encoder.kind: [transformer, slot-attention]}
      supervised: &pretrained
        preset: paper-g-supervised
        vary:
          encoder.base: [dinov1, ijepa, dinov2, clip, siglip2]
          encoder.kind: [transformer, slot-attention]
          encoder.lora: [false, true]
      VAE, scratch: {<<: *scratch, preset: paper-g-vae}
      VAE: {<<: *pretrained, preset: paper-g-vae}
    figures:
      Supervised, on unseen combinations:
        metrics: accuracy
        splits: ood
        models: ["supervised, scratch", supervised]
        best_of: [encoder.kind, encoder.lora]
      VAE, on unseen combinations:
        metrics: accuracy
        splits: ood
        models: ["VAE, scratch", VAE]
        methods: encoder
        best_of: [encoder.kind, encoder.lora]
      Seen combinations: {metrics: accuracy, splits: id, methods: [supervised, encoder]}
