# The defaults. Override any key in a file of your own (--configfile); docs/configuration.md lists them all.

# Your own scans go under `scans`, by name, or come from a `cohort`'s sheet. If there are any, they are what a plain
# run fits. See examples/ and docs/cohorts.md.

# The DCE likelihood study. All of its data are simulated.
dce:
  seed: 2024 # each cell derives its own from this
  snrs: [4, 8, 16] # baseline signal over sigma
  coils: [1, 8, 32, 64] # receive coils
  draws: 2000 # noisy curves in each run
  step: 0.05 # added to each parameter in turn, for the biased bound
  recipe_draws: 3 # draws of each cell that the abstract's own optimiser also fits
  protocol:
    frames: 600 # points in a curve
    frame_s: 0.533 # time between frames
    tr_ms: 6.5 # repetition time
    flip_deg: 30 # flip angle
    r1_per_s: 0.42 # tissue R1 before contrast
    relaxivity_per_mM_s: 2.28 # of the contrast agent
    input: # the plasma curve: three exponentials from the arrival on
      amplitudes_mM: [0.43, 0.30, 0.27] # P1, P3, P5
      decays_s: [2.63, 40.38, 626.57] # P2, P4, P6
      arrival_s: 61.30 # P7
  truth:
    a0: 1 # baseline amplitude of one channel
    ktrans_per_s: 0.4 # per second: 24 /min
    ve: 0.6 # extracellular volume fraction
    vp: 0.1 # plasma volume fraction
  kidney: # the slice of Figure 4
    pixels: 100 # along each side
    coils: [1, 32] # one slice for each
    snr: 8 # of the cortex, before contrast
    variation: 0.1 # for the priors' table: the SD of each value's logarithm, from voxel to voxel

# The CEST phantom study.
cest:
  seed: 2024 # for the folds and random starts
  # lorentzian bounds the squared width to 0-1 ppm2, lorentzian_narrow to 0.3-0.6
  models: [lorentzian, lorentzian_narrow, analytical_z, mtr_rex, mtr_rex_printed, transient]
  solvers: [nelder_mead, powell, lbfgsb, lm, lm_prior, lm_shared] # each runs on each model
  network_models: [lorentzian, lorentzian_narrow, analytical_z, mtr_rex, transient] # these also get a network; [] for none
  folds: 5 # of the cross-validation
  hold_out: pixels # or tubes
  random_starts: false # SciPy's solvers start anywhere within the bounds, not at their centre
  most_mM: 100 # upper bound of each concentration
  timing: # Table 2
    spectra: 20 # timed in each run
    runs: 3 # repeats, for the SD
  phantom: # simulated; to use a scan of your own, add a section `measured`
    seed: 2024 # for the noise, and the order of the pH steps
    field_mhz: 400.3 # 9.4 T
    offsets: 129 # evenly spaced
    range_ppm: 5 # the last offset, which is also the reference
    b1_uT: [1.2, 1.6, 2.0, 2.4] # one series for each
    saturation_s: 4 # one block pulse
    concentrations_mM: [5, 15, 30] # a tube for each pair of these, glucose and lactate
    ph: [6.5, 7.0] # even steps, shuffled over the tubes
    rates_per_s: # assumed, at the middle of the pH range; tenfold for each pH unit
      glucose_0p66: 1000 # hydroxyl at 0.66 ppm
      glucose_1p28: 1000 # at 1.28 ppm
      glucose_2p08: 1000 # at 2.08 ppm
      glucose_2p88: 1300 # at 2.88 ppm
      lactate: 350 # at 0.4 ppm
    t1_ms: 3000 # of water; known to the fits
    water_r2_per_s: 0.6 # without exchange
    b0_range_ppm: 0.1 # the smooth field spans plus and minus this
    b1_range: 0.03 # B1 lies within 1 plus or minus this
    noise_sd: 0.003 # Rician, as a fraction of the unsaturated signal
    tube_radius_pixels: 5.1 # before the edge is eroded; sets the number of spectra

# The self-supervised transformer, for the CEST study and for scans with `solver: network`.
network:
  size: compact # or paper, which needs a GPU to finish
  device: cpu # or gpu; the physical model stays on the CPU
  seed: 2024 # for the first weights, validation spectra, batches and augmentation
  compact: # trains in seconds on one core
    offsets_per_token: 16 # neighbouring offsets in a token, with all of their series
    layers: 1 # of the transformer encoder
    heads: 2 # attention heads in each layer
    width: 32 # features of a token; a multiple of the heads
    mlp_width: 64 # hidden features of each layer's MLP
    decoder_channels: [16] # one convolution for each entry
    head_width: 64 # hidden features of the MLP head
    training: fast # preconditioned Adam, an annealed rate, augmented spectra; or published
    learning_rate: 0.003 # at its peak
    batch_size: 64 # spectra in each step
    spectra_per_epoch: 1600 # drawn from the training spectra; or all
    epochs: 60 # for every model but the Lorentzian
    lorentzian_epochs: 40 # for the Lorentzian model
  paper: # the published network
    offsets_per_token: 1 # the paper does not say
    layers: 8 # of the transformer encoder
    heads: 8 # attention heads in each layer
    width: 1024 # features of a token
    mlp_width: 1024 # hidden features of each layer's MLP
    decoder_channels: [512, 256, 128, 64] # one convolution for each entry
    head_width: 128 # the paper does not say
    training: published # Adam at a constant rate, on the spectra as they are
    learning_rate: 0.00001 # constant
    batch_size: 32 # the paper does not say
    spectra_per_epoch: all # one pass over the training spectra
    epochs: 1000 # for every model but the Lorentzian
    lorentzian_epochs: 200 # for the Lorentzian model
