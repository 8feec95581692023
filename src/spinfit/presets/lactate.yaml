lactate:
  source: >-
    One hydroxyl proton at 0.4 ppm, the value assumed for the phantom study. The rate is fitted; its start
    and bounds, and the R2, are assumptions.
  concentration_mM: {start: 20, bounds: [0, 1000]}
  pools:
    lactate: {offset_ppm: 0.4, protons: 1, rate_per_s: {start: 500, bounds: [100, 5000]}}
