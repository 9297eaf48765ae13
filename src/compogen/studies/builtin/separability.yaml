title: Object separability by objective and training size (Saanum et al., figures 3, 4 and 8)
figures:
  Contrastive models: {metrics: separability, models: [CWM, CRL]}
  Auto-encoders: {metrics: separability, models: [auto-encoder, sequential auto-encoder]}
  Untrained encoders: {metrics: separability, methods: untrained}
scales:
  cpu:
    text: >-
      Narrow networks, on cubes at three sizes and on three-body at one. Sizes count episodes, and each gets the same
      number of steps.
    data:
      cubes: {world: cubes, train_sizes: [50, 200, 1000]}
      three-body: {world: three-body, train_sizes: 5000}
    models:
      CWM: {preset: cwm, settings: {loss.inverse: 0}}
      CRL: {preset: crl}
      auto-encoder: {preset: ae}
      sequential auto-encoder: {preset: seq-ae}
      CRL, three times as long: {preset: crl, steps: 4500, data: cubes, train_sizes: 1000}
      CRL, nine times as long: {preset: crl, steps: 13500, data: cubes, train_sizes: 1000}
      auto-encoder, long: {preset: ae, steps: 12000, train_sizes: [1000, 5000]}
      auto-encoder, the paper's epochs: {preset: ae, steps: 86000, data: three-body}
      sequential auto-encoder, long: {preset: seq-ae, steps: 24000, train_sizes: [1000, 5000]}
      sequential auto-encoder, the paper's epochs: {preset: seq-ae, steps: 78125, data: three-body}
      sequential auto-encoder, long, unaided dynamics:
        preset: seq-ae
        steps: 24000
        data: three-body
        settings: {loss.detached: 0, dynamics.batch_norm: false}
      CWM, long: &long_cwm
        preset: cwm
        steps: 20000
        data: three-body
        train_sizes: 5000
        settings: {loss.inverse: 0, training.batch: 16}
      CWM, the paper's epochs: {<<: *long_cwm, steps: 62500}
    figures:
      Contrastive models: {metrics: separability, models: [CWM, "CWM, long", "CWM, the paper's epochs", CRL]}
      Auto-encoders:
        metrics: separability
        models:
          - auto-encoder
          - auto-encoder, long
          - auto-encoder, the paper's epochs
          - sequential auto-encoder
          - sequential auto-encoder, long
          - sequential auto-encoder, long, unaided dynamics
          - sequential auto-encoder, the paper's epochs
      Untrained encoders: {metrics: separability, models: [CWM, auto-encoder], methods: untrained}
      Whether CRL has converged:
        metrics: separability
        data: cubes
        models: [CRL, "CRL, three times as long", "CRL, nine times as long"]
        methods: crl
  paper:
    text: The paper's networks and epochs. Sizes count episodes. The rigid worlds follow MOVi's settings, and are not MOVi.
    seeds: [0, 1, 2, 3, 4]
    data:
      cubes: {world: cubes, train_sizes: [50, 100, 250, 500]}
      three-body: {world: three-body, train_sizes: [100, 500, 1000, 2500, 5000]}
      multi-dsprites: {world: multi-dsprites, train_sizes: [10, 25, 50, 250, 500]}
      rigid-simple: {world: rigid-simple, size: 7609, train_sizes: [870, 2174, 4348, 7609], model_seeds: [0, 1, 2]}
      rigid-varied: {world: rigid-varied, size: 8696, train_sizes: [2609, 5217, 8696], model_seeds: [0, 1, 2]}
    models:
      CWM: {preset: paper-p-cwm}
      CRL: {preset: paper-p-crl}
      auto-encoder: {preset: paper-p-ae}
      sequential auto-encoder: {preset: paper-p-seq-ae}
