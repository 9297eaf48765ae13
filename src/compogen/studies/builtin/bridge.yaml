title: World models on unseen combinations (ours, between Brady et al. and Saanum et al.)
figures:
  Prediction after 10 steps: {metrics: hits@1/10, methods: [cwm, cswm, encoder, search, replay, replay+search]}
  Prediction after 1 step: {metrics: hits@1/1, methods: [cwm, cswm, encoder, search, replay, replay+search]}
  Predicting no change for 10 steps: {metrics: hits@1/10, methods: no-dynamics}
  Separability:
    metrics: separability
    text: One probe is fitted on pairs of seen frames, and scored on both splits.
  Prediction against separability:
    metrics: hits@1/10
    against: separability
    methods: [cwm, cswm, encoder, search, replay, replay+search]
scales:
  cpu:
    text: >-
      Five shapes move over five kinds of ground, and training never shows a shape on one of them. In every unseen
      frame, at least one shape stands there. Predictions are ranked among 500 clips.
    data:
      habitats: {world: habitats}
    models:
      CWM: {preset: cwm, settings: {candidates: 500, loss.inverse: 0}}
      C-SWM: {preset: cswm, settings: {candidates: 500}}
      layered: {preset: layered-dynamics, replay: true, settings: {candidates: 500}}
  paper:
    text: >-
      Five shapes move over five kinds of ground, and training never shows a shape on one of them. CWM and C-SWM have
      the networks and epochs of Saanum et al. The layered model is ours, and takes ten times its usual steps.
    seeds: [0, 1, 2, 3, 4]
    data:
      habitats: {world: habitats, train_sizes: [50, 100, 250, 500]}
    models:
      CWM: {preset: paper-p-cwm}
      C-SWM: {preset: paper-p-cswm}
      layered: {preset: layered-dynamics, replay: true, steps: 30000}
