# Both studies, at a size that runs in a minute.
dce:
  snrs: [8]
  coils: [1, 8]
  draws: 60
  recipe_draws: 1
  protocol: {frames: 200}
  kidney: {pixels: 32, coils: [1]}
cest:
  models: [lorentzian, transient]
  solvers: [lbfgsb, lm_shared]
  network_models: [transient]
  folds: 2
  timing: {spectra: 1, runs: 2}
  phantom: {offsets: 65, tube_radius_pixels: 3}
network:
  compact: {epochs: 3, spectra_per_epoch: 256}
