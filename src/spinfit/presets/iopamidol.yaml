iopamidol:
  source: >-
    Amide offsets and proton counts as for the phantom in JCardenasRdz/acido_CEST_Machine_Learning. The rates
    depend on pH and are fitted; their starts and bounds, and the R2, are assumptions.
  concentration_mM: {start: 20, bounds: [0, 1000]}
  pools:
    amide_4p2: {offset_ppm: 4.2, protons: 2, rate_per_s: {start: 500, bounds: [20, 20000]}}
    amide_5p5: {offset_ppm: 5.5, protons: 1, rate_per_s: {start: 1500, bounds: [20, 50000]}}
