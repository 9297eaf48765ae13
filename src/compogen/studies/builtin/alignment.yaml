title: Similarity of transitions, and alignment with C-SWM (Saanum et al., figures 6 and 7)
scales:
  cpu:
    text: >-
      Narrow networks, on cubes at three sizes and on three-body at two. Sizes count episodes, and each gets the same
      number of steps. The long runs show what more training changes.
    data:
      cubes: {world: cubes, train_sizes: [50, 200, 1000]}
      three-body: {world: three-body, train_sizes: [100, 5000]}
    models:
      CWM: {preset: cwm, align_with: C-SWM, settings: {loss.inverse: 0}}
      C-SWM: {preset: cswm}
      auto-encoder: {preset: ae, align_with: C-SWM}
      CWM, long:
        preset: cwm
        steps: 20000
        data: three-body
        train_sizes: 5000
        align_with: C-SWM, the paper's epochs
        settings: {loss.inverse: 0, training.batch: 16}
      C-SWM, the paper's epochs:
        preset: cswm
        steps: 62500
        data: three-body
        train_sizes: 5000
        settings: {training: {batch: 16, learning_rate: 0.002}, dynamics.hidden: 128}
      auto-encoder, long: {preset: ae, steps: 12000, data: cubes, train_sizes: 1000, align_with: C-SWM}
      auto-encoder, both long:
        preset: ae
        steps: 12000
        data: three-body
        train_sizes: 5000
        align_with: C-SWM, the paper's epochs
    figures:
      Similarity of transitions:
        metrics: [similarity/same-object, similarity/same-action]
        text: Each run's own report shows its similarity matrices.
        data: cubes
        models: [CWM, C-SWM]
      Alignment with C-SWM: {metrics: [rsa, cka]}
  paper:
    text: The paper's networks and epochs. Sizes count episodes.
    seeds: [0, 1, 2, 3, 4]
    data:
      cubes: {world: cubes, train_sizes: [50, 100, 250, 500]}
      three-body: {world: three-body, train_sizes: [100, 500, 1000, 2500, 5000]}
      multi-dsprites: {world: multi-dsprites, train_sizes: [10, 25, 50, 250, 500]}
    models:
      CWM: {preset: paper-p-cwm, align_with: C-SWM}
      C-SWM: {preset: paper-p-cswm}
      auto-encoder: {preset: paper-p-ae, align_with: C-SWM}
    figures:
      Similarity of transitions:
        metrics: [similarity/same-object, similarity/same-action]
        text: Each run's own report shows its similarity matrices.
        data: [cubes, multi-dsprites]
        models: [CWM, C-SWM]
      Alignment with C-SWM: {metrics: [rsa, cka], models: [CWM, auto-encoder]}
