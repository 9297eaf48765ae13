title: Prediction with and without slots, by training size (Saanum et al., figure 2)
scales:
  cpu:
    text: >-
      Narrow networks on two worlds, trained for the same number of steps at every size. Sizes count episodes. The long
      runs show what more training changes.
    data:
      cubes: {world: cubes, train_sizes: [50, 200, 1000]}
      three-body: {world: three-body, train_sizes: [100, 1000, 5000]}
    models:
      CWM: {preset: cwm, settings: {loss.inverse: 0}}
      C-SWM: {preset: cswm}
      CWM, long: &long_cwm
        preset: cwm
        steps: 20000
        data: three-body
        train_sizes: 5000
        settings: {loss.inverse: 0, training.batch: 16}
      CWM, the paper's epochs: {<<: *long_cwm, steps: 62500}
      C-SWM, long: &long_cswm
        preset: cswm
        steps: 20000
        data: three-body
        train_sizes: 5000
        settings: {training: {batch: 16, learning_rate: 0.002}, dynamics.hidden: 128}
      C-SWM, the paper's epochs: {<<: *long_cswm, steps: 62500}
    figures:
      Prediction after 10 steps: {metrics: hits@1/10, methods: [cwm, cswm, no-dynamics]}
      Prediction after 1 step: {metrics: hits@1/1, methods: [cwm, cswm, no-dynamics]}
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
      C-SWM: {preset: paper-p-cswm}
    figures:
      Prediction after 10 steps:
        metrics: hits@1/10
        data: [cubes, three-body, multi-dsprites]
        methods: [cwm, cswm, no-dynamics]
      Prediction after 3 steps:
        metrics: hits@1/3
        data: [rigid-simple, rigid-varied]
        methods: [cwm, cswm, no-dynamics]
