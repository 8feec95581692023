creatine:
  source: >-
    The guanidinium group's four protons, at the 1.9 ppm of the creatine phantom in kherz/pulseq-cest-library, which
    has 50 /s at 22 °C and pH 6.4. The start is that library's 1100 /s for grey matter (after van Zijl,
    doi:10.1016/j.neuroimage.2017.04.045). The rate is fitted; its bounds, and the R2, are assumptions.
  concentration_mM: {start: 20, bounds: [0, 1000]}
  pools:
    creatine: {offset_ppm: 1.9, protons: 4, rate_per_s: {start: 1100, bounds: [10, 10000]}}
