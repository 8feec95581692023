glucose:
  source: >-
    Hydroxyl offsets and proton counts as in cest-sources/BM_sim_fit. The rates depend on pH and
    temperature and are fitted; their starts and bounds, and the R2, are assumptions.
  concentration_mM: {start: 20, bounds: [0, 1000]}
  pools:
    glucose_0p66: {offset_ppm: 0.66, protons: 1, rate_per_s: &rate {start: 2000, bounds: [200, 20000]}}
    glucose_1p28: {offset_ppm: 1.28, protons: 3, rate_per_s: *rate}
    glucose_2p08: {offset_ppm: 2.08, protons: 0.37, rate_per_s: *rate}
    glucose_2p88: {offset_ppm: 2.88, protons: 0.63, rate_per_s: *rate}
