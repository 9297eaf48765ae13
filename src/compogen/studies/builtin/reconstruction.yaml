title: Reconstruction without slots, and slots from a frozen CWM (Saanum et al., figures 5 and 9)
scales:
  cpu:
    text: >-
      Narrow networks on cubes. Sizes count episodes. Slot Attention has three spare slots, without which it merges many
      cubes that touch.
    data:
      cubes: {world: cubes, train_sizes: [50, 200, 1000]}
    models:
      auto-encoder: {preset: ae}
      sequential auto-encoder: {preset: seq-ae}
      auto-encoder, long: {preset: ae, steps: 12000, train_sizes: 1000}
      sequential auto-encoder, long: {preset: seq-ae, steps: 24000, train_sizes: 1000}
      Slot Attention: {preset: slot-attention, steps: 10000, train_sizes: [50, 1000], settings: {slots: 9}}
      CWM: {preset: cwm, train_sizes: 1000, settings: {loss.inverse: 0}}
      slot decoder: {preset: slot-decoder, frozen: CWM, steps: 12000, train_sizes: 1000}
    figures:
      Reconstruction:
        metrics: [mse, ssim, lpips]
        text: The paper reports LPIPS, which is scored only where the lpips extra is installed.
        models:
          [auto-encoder, "auto-encoder, long", sequential auto-encoder, "sequential auto-encoder, long", Slot Attention]
        methods: [ae, seq-ae, slot-attention]
      Slots from a frozen CWM:
        metrics: [fg-ari, mse]
        text: Each run's own report shows its slots.
        models: [slot decoder, Slot Attention]
  paper:
    text: The paper's networks and epochs. Sizes count episodes. The rigid worlds follow MOVi's settings, and are not MOVi.
    data:
      cubes: {world: cubes, train_sizes: 500}
      rigid-simple: {world: rigid-simple, size: 7609, train_sizes: [870, 2174, 4348, 7609]}
      rigid-varied: {world: rigid-varied, size: 8696, train_sizes: [2609, 5217, 8696]}
    models:
      auto-encoder: {preset: paper-p-ae, data: [rigid-simple, rigid-varied]}
      sequential auto-encoder: {preset: paper-p-seq-ae, data: [rigid-simple, rigid-varied]}
      Slot Attention: {preset: paper-p-slot-attention, data: [rigid-simple, rigid-varied]}
      CWM: {preset: paper-p-cwm, data: cubes}
      slot decoder: {preset: paper-p-slot-decoder, frozen: CWM, data: cubes}
    figures:
      Reconstruction:
        metrics: [lpips, mse, ssim]
        text: The paper reports LPIPS, which is scored only where the lpips extra is installed.
        data: [rigid-simple, rigid-varied]
        methods: [ae, seq-ae, slot-attention]
      Slots from a frozen CWM:
        metrics: [fg-ari, mse]
        text: Each run's own report shows its slots.
        models: slot decoder
