# Written by `python -m tests.surface.pin`.
calls:
  Audit.score: [split, metric='accuracy', method='encoder']
  Forecast.draw: []
  ImageModel.build: []
  ImageModel.encode: [images, search=False]
  ImageModel.loss: [images, done]
  ImageModel.predict: [images, search=True]
  PhotoModel.draw: [image, search=True]
  PhotoModel.encode: [images, search=False]
  PhotoModel.predict: [images, search=True]
  PhotoModel.transplant: [image, into, slot=None]
  Segmentation.draw: []
  SlotPrior.fit: [latents, decoder, prototypes=256]
  TrackedModel.predict: [video, actions=None]
  Tracks.mask: [frame]
  VideoModel.decode: [latents]
  VideoModel.encode: [frames]
  VideoModel.predict: [video, actions=None]
  VideoModel.rollout: [frames, actions=None, steps=None]
  compogen align: [first, second, /, '*', data=None, json=False, device='auto', code=()]
  compogen audit: [models=(), /, '*', data, out=None, role='auto', max_gap=None, features='auto', grid=None, train_images=None,
    val_images=None, test_images=None, pairs=None, steps=None, swapped_images=None, classes=None, prompts=None,
    accept=None, backgrounds=None, masks=None, size=None, normalisation=None, channels=None, crop=None, segmenter=None,
    backbone=None, seed=0, device='auto', code=()]
  compogen cache: ['*', clear=False]
  compogen data compose: ['*', objects, backgrounds, out, layout='anchored', size=12000, seed=0, resolution=None,
    by='background']
  compogen data import: [path, /, '*', out, objects=(), background=None, resolution=None, textures=(), seed=0, kind=None,
    actions=None, pairs=None, actions_per_object=None, horizon=None, clip_length=None, format=None, skip_unreadable=False,
    drawn_on=None]
  compogen data make: [world, /, '*', out, size=None, seed=0, resolution=None, by='background', layout='anchored',
    held_out=None, pairs=None, code=()]
  compogen data replay: [run, /, '*', out, size=None, shortcuts=None, backgrounds=None, masks=None, segmenter=None,
    backbone=None, train_images=None, seed=None, device='auto', code=()]
  compogen data show: [data, /, '*', json=False, preview=None]
  compogen data split: [data, /, '*', by=None, hold_out=(), hold_out_file=None, seed=0, restore=None, export=None]
  compogen demo: ['*', out, world='creatures', shortcut=False, preset=None, seed=0, steps=None, config=None, device='auto',
    settings=None, code=()]
  compogen eval: [run, /, '*', variant='ours', protocol=None, data=None, device='auto', code=()]
  compogen export: [run, /, '*', out, split=None, search=False, data=None, device='auto', code=()]
  compogen learn: [data, /, '*', out, preset=None, seed=0, steps=None, config=None, device='auto', settings=None,
    code=()]
  compogen predict: [run, images, /, '*', json=False, masks=None, no_search=False, device='auto', coco=False, actions=None,
    code=()]
  compogen repair: [model, /, '*', data, out=None, max_gap=None, no_baselines=False, check=None, strength=None,
    lora=False, steps=None, scenes=None, train_images=None, val_images=None, test_images=None, classes=None, prompts=None,
    accept=None, backgrounds=None, masks=None, size=None, normalisation=None, channels=None, crop=None, segmenter=None,
    backbone=None, seed=0, device='auto', code=()]
  compogen replay: [run, /, '*', variant='ours', data=None, device='auto', code=()]
  compogen report: [runs, /, '*', out=None, code=()]
  compogen segment: [images, /, '*', out, segmenter='auto', slots=None, kind=None, cutouts=False, coco=False, export=(),
    fast=False, backbone='facebook/dinov2-with-registers-small', device='auto', code=()]
  compogen study: [studies=(), /, '*', out=None, dry_run=False, list=False, scale=None, executor='local', slurm=(),
    workers=None, device='auto', code=()]
  compogen train: [preset, /, '*', data, out, seed=0, steps=None, config=None, device='auto', settings=None, code=()]
  compogen train-segmenter: [images, /, '*', out, backbone='facebook/dinov2-with-registers-small', device='auto',
    settings=None]
  compogen verify: [path, /]
  compogen.ReplayedPictures: [source, transform=None, '*', size=None, seed=None, shortcuts=(), backgrounds=None,
    masks=None, segmenter=None, backbone=None, train_images=None, device='auto']
  compogen.align: [first, second, '*', data=None, device='auto']
  compogen.audit: [encoders, data, out=None, '*', seed=0, settings=None, device='auto', role='auto', classes=None,
    prompts=None, max_gap=None, accept=()]
  compogen.audit_encoder: [encoder, data, '*', seed=0, settings=None, device='auto']
  compogen.compare_audits: [runs, out=None]
  compogen.data.Annotation: [instances, classes, crowd, void, '*', boxed=(), numbers=()]
  compogen.data.Dataset: [path]
  compogen.data.coverage: [dataset]
  compogen.data.describe: [dataset]
  compogen.data.import_dataset: [path, out, '*', objects=None, background=None, resolution=None, textures=None,
    seed=0, kind=None, actions=None, pairs=None, actions_per_object=None, horizon=None, clip_length=None, format=None,
    skip_unreadable=False, drawn_on=None]
  compogen.data.list_images: [folder, recursive=False]
  compogen.data.prepare_image: [image, size]
  compogen.data.preview_sheet: [dataset]
  compogen.data.read_image: [path]
  compogen.data.split: [data, by=None, '*', hold_out=(), hold_out_file=None, seed=0, restore=None, export=None]
  compogen.data.summarise: [dataset]
  compogen.data.write_preview: [dataset, path=None]
  compogen.demo: [out, '*', world='creatures', preset=None, seed=0, steps=None, settings=None, device='auto']
  compogen.evaluate: [run, '*', variant='ours', data=None, device='auto', protocol=None]
  compogen.export: [run, out, '*', split=None, search=False, data=None, device='auto']
  compogen.inversion.Decoded: [values, masks=None, penalty=None]
  compogen.inversion.EntropySearch: [readout=None, steps=300, learning_rate=0.001, entropy_weight=10.0]
  compogen.inversion.Layout: [roles, position=()]
  compogen.inversion.PooledReplay: [steps=15000, learning_rate=0.0005, batch=64, reuse=1]
  compogen.inversion.PriorSearch: [prior=None, steps=40, learning_rate=0.1, prior_weight=0.0001, proposals=4, tolerance=0.0,
    pixel_share=1.0]
  compogen.inversion.RoleReplay: [steps=700, learning_rate=0.001, batch=32, real=16, reuse=1]
  compogen.inversion.SlotPrior: [prototypes, decoder]
  compogen.inversion.replay: [encoder, decoder, images, method=None, '*', latents=None, prepare=None, seed=0]
  compogen.inversion.search: [encoder, decoder, images, method=None]
  compogen.learn: [data, out, '*', preset=None, seed=0, steps=None, settings=None, device='auto']
  compogen.load: [run, '*', stage=None, device='auto']
  compogen.make_report: [run]
  compogen.metrics.cka: [first, second]
  compogen.metrics.code_changes: [before, after, encoder=None, batch=256]
  compogen.metrics.corloc: [predicted, truth, protocol='whole', main=None]
  compogen.metrics.foreground_ari: [predicted, truth]
  compogen.metrics.group_accuracies: [predicted, truth, groups]
  compogen.metrics.lpips: [decoded, truth, network=None]
  compogen.metrics.mbo: [predicted, truth, protocol='whole', main=None]
  compogen.metrics.miou: [predicted, truth, protocol='whole', main=None]
  compogen.metrics.mse: [decoded, truth]
  compogen.metrics.object_separability: [changes, objects, seed=0, '*', unseen=None]
  compogen.metrics.psnr: [decoded, truth]
  compogen.metrics.rank_predictions: [predicted, targets]
  compogen.metrics.rsa: [first, second]
  compogen.metrics.segmentation_scores: [predicted, truth, protocol='whole', main=None]
  compogen.metrics.ssim: [decoded, truth]
  compogen.metrics.transition_similarity: [changes, groups]
  compogen.metrics.video_scores: [predicted, truth]
  compogen.metrics.worst_group_accuracy: [predicted, truth, groups]
  compogen.register_decoder: [name]
  compogen.register_encoder: [name]
  compogen.register_family: [name]
  compogen.register_segmenter: [name]
  compogen.register_shortcut: [name]
  compogen.repair: [model, data, out=None, '*', classes=None, prompts=None, max_gap=None, accept=(), seed=0, settings=None,
    device='auto']
  compogen.replay_run: [run, '*', variant='ours', data=None, device='auto']
  compogen.segment: [images, out=None, '*', segmenter='auto', slots=None, kind=None, cutouts=False, coco=False,
    export=(), fast=False, backbone='facebook/dinov2-with-registers-small', device='auto']
  compogen.study: [studies, out, '*', scale=None, executor='local', dry_run=False, workers=None, slurm=None, device='auto']
  compogen.theory.PolynomialDecoder: [resolution, slots, dim, degree, hidden, channels=3, '*', rank=64]
  compogen.theory.construct: [jacobian, hessians, origin=None]
  compogen.theory.cross_slot_penalty: [decoder, latent, order=2, '*', probes=None, squared=True, generator=None]
  compogen.theory.decoder_overlap: [decoder, latent]
  compogen.theory.encoder_overlap: [encoder, points]
  compogen.theory.interaction: [decoder, latent, max_order=3, '*', rounds=2, tolerance=None, seed=0]
  compogen.theory.inverse_condition: [encoder, points]
  compogen.theory.j_ari: [masks, truth]
  compogen.theory.jacobian_masks: [decoder, latent, only=None]
  compogen.theory.jis: [masks, truth=None]
  compogen.theory.manifold_condition: [encoder, generator, latent]
  compogen.train: [preset, data, out, '*', seed=0, steps=None, settings=None, device='auto']
  compogen.train_segmenter: [images, out, '*', backbone='facebook/dinov2-with-registers-small', settings=None, device='auto']
  compogen.verify: [path]
  compogen.worlds.Change: [frames, states, kind=-1]
  compogen.worlds.Episode: [frames, masks, states, actions=None]
  compogen.worlds.compose: [objects, backgrounds, out, '*', layout='anchored', size=12000, seed=0, resolution=None,
    by='background']
  compogen.worlds.make: [world, out, '*', size=None, seed=0, resolution=None, by='background', layout='anchored',
    held_out=None, pairs=None]
  compogen.worlds.register_image_world: [name]
  compogen.worlds.register_video_world: [name]
  unpacking Interaction: [strengths, degree, /]
  unpacking SearchResult: [latents, error, steps, converged, /]
names:
  'Audit.score: method': [chance, encoder, untrained]
  compogen: [CompogenError, ImageModel, PhotoModel, ReplayedPictures, Sizes, TrackedModel, VideoModel, __version__,
    align, audit, audit_encoder, compare_audits, demo, evaluate, export, learn, load, make_report, register_decoder,
    register_encoder, register_family, register_segmenter, register_shortcut, repair, replay_run, segment, study,
    train, train_segmenter, verify]
  'compogen audit: channels': [bgr, rgb]
  'compogen audit: features': [auto, flat, patches, slots]
  'compogen audit: masks': [found, own]
  'compogen audit: role': [auto, classifier, encoder]
  'compogen data compose: by': [background, object, texture]
  'compogen data compose: layout': [anchored, free]
  'compogen data import: drawn_on': [stored, upright]
  'compogen data import: kind': [images, videos]
  'compogen data make: by': [background, object, texture]
  'compogen data make: layout': [anchored, free]
  'compogen data replay: masks': [found, own]
  'compogen data split: by': [background, object, texture]
  'compogen eval: protocol': [spot, whole]
  'compogen eval: variant': [ours, published]
  'compogen repair: channels': [bgr, rgb]
  'compogen repair: masks': [found, own]
  'compogen replay: variant': [ours, published]
  'compogen segment: export': [coco, coco-polygons, labelme, yolo]
  'compogen segment: kind': [images, videos]
  'compogen study: executor': [local, slurm]
  'compogen study: scale': [cpu, paper]
  'compogen.ReplayedPictures: masks': [found, own]
  'compogen.audit: role': [auto, classifier, encoder]
  compogen.data: [Annotation, Coverage, Dataset, Labels, Pairs, coverage, describe, import_dataset, list_images,
    prepare_image, preview_sheet, read_image, split, summarise, write_preview]
  'compogen.data.import_dataset: drawn_on': [stored, upright]
  'compogen.data.import_dataset: kind': [images, videos]
  'compogen.evaluate: protocol': [spot, whole]
  'compogen.evaluate: variant': [ours, published]
  compogen.inversion: [Decoded, EntropySearch, Layout, PooledReplay, PriorSearch, RoleReplay, SearchResult, SlotPrior,
    replay, search]
  'compogen.load: stage': [replay, replay-published, train]
  compogen.metrics: [CollapseWarning, cka, code_changes, corloc, foreground_ari, group_accuracies, lpips, mbo, miou,
    mse, object_separability, psnr, rank_predictions, rsa, segmentation_scores, ssim, transition_similarity, video_scores,
    worst_group_accuracy]
  'compogen.replay_run: variant': [ours, published]
  'compogen.segment: kind': [images, videos]
  'compogen.study: executor': [local, slurm]
  'compogen.study: scale': [cpu, paper]
  compogen.theory: [Construction, Interaction, PolynomialDecoder, construct, cross_slot_penalty, decoder_overlap,
    encoder_overlap, interaction, inverse_condition, j_ari, jacobian_masks, jis, manifold_condition]
  compogen.worlds: [Change, Episode, compose, make, register_image_world, register_video_world]
  fields of Alignment: [cka, frames, rsa]
  fields of Audit: [config, encoder, failures, features, fingerprint, fits, gap, grid, notes, scores, untrained,
    verdict]
  fields of Construction: [chart, curvatures, hessians, jacobian, origin, slopes]
  fields of Coverage: [column_names, column_title, held_out, ood, rare, row_names, row_title, train]
  fields of Failure: [combination, images, instead, missed, png]
  fields of Forecast: [latent_rollout, latents, rollout, tracks]
  fields of FoundObject: [box, confidence, cutout, mask, slot]
  fields of ImageModel: [Config, shape, size]
  fields of Interaction: [degree, strengths]
  fields of Labels: [background, background_names, object_names, objects, texture_names, textures]
  fields of Pairs: [actions, after, before, objects]
  fields of Prediction: [background, latent, mask, objects, surprise, unexplained]
  fields of Ranking: [candidates, collapsed, mrr, ranks]
  fields of Score: [estimate, high, low, method, metric, n, split, value]
  fields of SearchResult: [converged, error, latents, steps]
  fields of Segmentation: [boxes, confidences, count, mask, masks, objects, slots]
  fields of Separability: [accuracy, chance, scored, strength, unseen_accuracy]
  fields of Similarity: [between, groups, matrix, within]
  fields of Sizes: [channels, depth, dim, heads, hidden, resolution, slots, width]
  fields of StudyOutcome: [failures, finished, pages, rows, runs, untrained]
  fields of Thing: [confidence, name, slot]
  fields of Track: [centres, frames, number, sizes, slot]
  fields of Tracks: [boxes, confidences, count, cuts, frames]
  presets for images: [cross-attention, features, layered, paper-g-supervised, paper-g-unstructured, paper-g-vae,
    polynomial, pretrained, supervised, transformer-vae, unstructured]
  presets for photographs: [dinosaur, paper-dinosaur, photo, probe]
  presets for real video: [tracked-dynamics]
  presets for videos: [ae, crl, cswm, cwm, layered-dynamics, paper-p-ae, paper-p-crl, paper-p-cswm, paper-p-cwm,
    paper-p-seq-ae, paper-p-slot-attention, paper-p-slot-decoder, seq-ae, slot-attention, slot-decoder]
  settings for audit: [encoders, features, grid, kind, pairs, seed, steps, test_images, train_images, val_images]
  'settings for audit: features': [auto, flat, patches, slots]
  'settings for audit: kind': [audit]
  settings for dinosaur: [backbone, decoder.depth, decoder.hidden, dim, flagged, grid, iterations, kind, preset,
    readout.far_out, readout.fewest_for_offset, readout.neighbours, readout.offset_cost, readout.ridge, readout.sharpness,
    seed, slots, test_images, train_images, training.batch, training.clip, training.final_rate, training.learning_rate,
    training.optimiser, training.steps, training.warmup]
  'settings for dinosaur: kind': [dinosaur]
  'settings for dinosaur: training.optimiser': [adam, muon]
  settings for images: [augment, decoder.degree, decoder.depth, decoder.head_dim, decoder.heads, decoder.hidden,
    decoder.kind, decoder.target, decoder.width, dim, encoder.background_dim, encoder.base, encoder.depth, encoder.expansion,
    encoder.grid, encoder.heads, encoder.hidden, encoder.kind, encoder.lean, encoder.log_variance, encoder.lora,
    encoder.places, encoder.slot_depth, encoder.stem, encoder.width, encoder.window, flagged, kind, layers.area_cost,
    layers.canvas, layers.colour, layers.median, layers.noise, layers.object_cost, layers.outline, layers.overlaps,
    layers.pattern, layers.presence, layers.spare_slots, layers.texture_dim, loss.cross_slot, loss.cross_slot_order,
    loss.error, loss.first_dim, loss.first_kl, loss.foreground, loss.groups, loss.kl, loss.penalty, loss.pixel_share,
    loss.ramp, loss.saliency, micro_batch, objective, preset, published_replay.batch, published_replay.learning_rate,
    published_replay.reuse, published_replay.steps, published_search.entropy_weight, published_search.learning_rate,
    published_search.steps, readout_steps, replay.batch, replay.learning_rate, replay.real, replay.reuse, replay.steps,
    resolution, search.learning_rate, search.left_alone, search.pixel_share, search.prior_weight, search.proposals,
    search.prototypes, search.steps, seed, slots, test_images, theory_images, training.batch, training.clip, training.final_rate,
    training.learning_rate, training.optimiser, training.steps, training.warmup]
  'settings for images: augment': [copy-paste, 'off', usual]
  'settings for images: decoder.kind': [cross-attention, flat, layered, polynomial]
  'settings for images: decoder.target': [features, pixels]
  'settings for images: encoder.kind': [flat, glimpse, groups, layered, slot-attention, transformer]
  'settings for images: kind': [images]
  'settings for images: loss.error': [mean, sum]
  'settings for images: objective': [supervised, vae]
  'settings for images: training.optimiser': [adam, muon]
  settings for photo: [adaptation.batch, adaptation.checks, adaptation.crowds.aspect, adaptation.crowds.blur, adaptation.crowds.candidates,
    adaptation.crowds.groups, adaptation.crowds.light, adaptation.crowds.members, adaptation.crowds.mosaic, adaptation.crowds.own_ground,
    adaptation.crowds.pasted, adaptation.crowds.patches, adaptation.crowds.size, adaptation.crowds.step, adaptation.crowds.tiles,
    adaptation.crowds.turn, adaptation.crowds.twins, adaptation.crowds.vacant, adaptation.crowds.zoom, adaptation.dropout,
    adaptation.enough, adaptation.fine_seeds, adaptation.gain, adaptation.head.depth, adaptation.head.earlier, adaptation.head.fine,
    adaptation.head.reach, adaptation.head.width, adaptation.images, adaptation.labels.clump, adaptation.labels.confidence,
    adaptation.labels.cut, adaptation.labels.fewest_pixels, adaptation.labels.many, adaptation.labels.most, adaptation.labels.most_border,
    adaptation.labels.most_touching, adaptation.labels.objectness, adaptation.labels.patches, adaptation.labels.slots,
    adaptation.labels.smallest, adaptation.labels.solidity, adaptation.labels.subject_bonus, adaptation.learning_rate,
    adaptation.real, adaptation.rounds, adaptation.scenes, adaptation.seed, adaptation.seeds, adaptation.steps,
    backbone, flagged, foreground.examples, foreground.faint, foreground.neighbours, foreground.reach, foreground.ridge,
    foreground.steps, foreground.subject, grouping.attention, grouping.contrast, grouping.foreground, grouping.least,
    grouping.patches, grouping.piece, grouping.reach, grouping.scenery, grouping.seam, grouping.size, grouping.sure,
    kind, patches.attention, patches.blank, patches.fewest, patches.keys, patches.most, patches.side, preset, proposals.growth,
    proposals.least, proposals.powers, proposals.scenery, proposals.subject, proposals.taken, proposals.voting,
    readout.far_out, readout.fewest_for_offset, readout.neighbours, readout.offset_cost, readout.ridge, readout.sharpness,
    replay.grow, replay.least_area, replay.margin, replay.most_area, replay.most_gain, replay.rectangle, replay.relight,
    replay.rim, replay.scenes, replay.shift, replay.shrink, replay.strength, search.cell, search.close_up, search.close_up_outline,
    search.close_up_side, search.colour_spread, search.colour_steps, search.colour_weight, search.colours, search.edge_softness,
    search.edge_steps, search.hue_weight, search.reaches, search.unseen_colour, seed, segmenter, slots, test_images,
    train_images]
  'settings for photo: kind': [photo]
  'settings for photo: search.cell': [4, 8, 16]
  settings for probe: [backbone, base, flagged, foreground.examples, foreground.faint, foreground.neighbours, foreground.reach,
    foreground.ridge, foreground.steps, foreground.subject, grouping.attention, grouping.contrast, grouping.foreground,
    grouping.least, grouping.patches, grouping.piece, grouping.reach, grouping.scenery, grouping.seam, grouping.size,
    grouping.sure, kind, patches.attention, patches.blank, patches.fewest, patches.keys, patches.most, patches.side,
    preset, proposals.growth, proposals.least, proposals.powers, proposals.scenery, proposals.subject, proposals.taken,
    proposals.voting, readout.far_out, readout.fewest_for_offset, readout.neighbours, readout.offset_cost, readout.ridge,
    readout.sharpness, replay.grow, replay.least_area, replay.margin, replay.most_area, replay.most_gain, replay.rectangle,
    replay.relight, replay.rim, replay.scenes, replay.shift, replay.shrink, replay.strength, search.cell, search.close_up,
    search.close_up_outline, search.close_up_side, search.colour_spread, search.colour_steps, search.colour_weight,
    search.colours, search.edge_softness, search.edge_steps, search.hue_weight, search.reaches, search.unseen_colour,
    seed, segmenter, slots, test_images, train_images]
  'settings for probe: kind': [probe]
  'settings for probe: search.cell': [4, 8, 16]
  settings for tracked: [adaptation.batch, adaptation.checks, adaptation.crowds.aspect, adaptation.crowds.blur,
    adaptation.crowds.candidates, adaptation.crowds.groups, adaptation.crowds.light, adaptation.crowds.members,
    adaptation.crowds.mosaic, adaptation.crowds.own_ground, adaptation.crowds.pasted, adaptation.crowds.patches,
    adaptation.crowds.size, adaptation.crowds.step, adaptation.crowds.tiles, adaptation.crowds.turn, adaptation.crowds.twins,
    adaptation.crowds.vacant, adaptation.crowds.zoom, adaptation.dropout, adaptation.enough, adaptation.fine_seeds,
    adaptation.gain, adaptation.head.depth, adaptation.head.earlier, adaptation.head.fine, adaptation.head.reach,
    adaptation.head.width, adaptation.images, adaptation.labels.clump, adaptation.labels.confidence, adaptation.labels.cut,
    adaptation.labels.fewest_pixels, adaptation.labels.many, adaptation.labels.most, adaptation.labels.most_border,
    adaptation.labels.most_touching, adaptation.labels.objectness, adaptation.labels.patches, adaptation.labels.slots,
    adaptation.labels.smallest, adaptation.labels.solidity, adaptation.labels.subject_bonus, adaptation.learning_rate,
    adaptation.real, adaptation.rounds, adaptation.scenes, adaptation.seed, adaptation.seeds, adaptation.steps,
    backbone, context, contrastive.channels, contrastive.context, contrastive.dim, contrastive.grid, contrastive.hidden,
    contrastive.loss.anchor, contrastive.loss.inverse, contrastive.loss.margin, contrastive.loss.scale, contrastive.loss.shift,
    dynamics.dropout, dynamics.width, horizon, kind, pairs.objects, pairs.scenes, patches.attention, patches.blank,
    patches.fewest, patches.keys, patches.most, patches.side, preset, seed, segmenter, slots, test_frames, tracker.chance,
    tracker.close_up, tracker.colour, tracker.cut, tracker.distance, tracker.held, tracker.large, tracker.look,
    tracker.match, tracker.moved, tracker.noise, tracker.patience, tracker.proof, tracker.reach, tracker.solid,
    tracker.steady, tracker.strain, tracker.stride, tracker.sure, tracker.swerve, tracker.trust, tracker.zoom, train_frames,
    training.batch, training.clip, training.final_rate, training.learning_rate, training.optimiser, training.steps,
    training.warmup]
  'settings for tracked: contrastive.loss.anchor': [prediction, state]
  'settings for tracked: kind': [tracked]
  'settings for tracked: training.optimiser': [adam, muon]
  settings for videos: [candidates, decoder.dim, decoder.layers, decoder.mean_frame, decoder.output, dim, dynamics.batch_norm,
    dynamics.context, dynamics.depth, dynamics.heads, dynamics.hidden, dynamics.kind, dynamics.width, encoder.batch_norm,
    encoder.hidden, encoder.iterations, encoder.layers, encoder.learned_slots, encoder.maps, frozen, horizon, images,
    kind, loss.anchor, loss.detached, loss.inverse, loss.margin, loss.scale, loss.shift, method, preset, resolution,
    seed, slots, smooth, training.batch, training.clip, training.final_rate, training.learning_rate, training.optimiser,
    training.steps, training.warmup, window]
  'settings for videos: dynamics.kind': [graph, mlp, transformer]
  'settings for videos: kind': [videos]
  'settings for videos: loss.anchor': [prediction, state]
  'settings for videos: method': [ae, crl, cswm, cwm, layered, seq-ae, slot-attention]
  'settings for videos: training.optimiser': [adam, muon]
  settings for your own family: [dim, flagged, kind, micro_batch, preset, published_replay.batch, published_replay.learning_rate,
    published_replay.reuse, published_replay.steps, published_search.entropy_weight, published_search.learning_rate,
    published_search.steps, readout_steps, replay.batch, replay.learning_rate, replay.real, replay.reuse, replay.steps,
    resolution, search.learning_rate, search.left_alone, search.pixel_share, search.prior_weight, search.proposals,
    search.prototypes, search.steps, seed, slots, test_images, theory_images, training.batch, training.clip, training.final_rate,
    training.learning_rate, training.optimiser, training.steps, training.warmup]
  'settings for your own family: training.optimiser': [adam, muon]
  studies: [alignment, bridge, decoders, dynamics, encoders, inversion, photographs, reconstruction, separability]
  study: [data, figures, models, seeds, text, title]
  study data: [by, layout, model_seeds, path, resolution, seed, size, train_sizes, world]
  'study data: by': [background, object, texture]
  'study data: layout': [anchored, free]
  study figure: [against, best_of, data, methods, metrics, models, splits, text]
  'study figure: splits': [id, ood, test]
  study model: [align_with, data, frozen, preset, replay, settings, steps, train_sizes, variants, vary]
  'study model: variants': [ours, published]
  worlds of images: [creatures]
  worlds of videos: [cubes, habitats, multi-dsprites, rigid-simple, rigid-varied, shapes, three-body]
