glutamate:
  source: >-
    The amine group's three protons at 3 ppm, as for the phantom in CMaguin/CEST_modeling_toolbox. The start is the
    5500 /s of grey matter in kherz/pulseq-cest-library (after van Zijl, doi:10.1016/j.neuroimage.2017.04.045).
    The rate is fitted; its bounds, and the R2, are assumptions.
  concentration_mM: {start: 20, bounds: [0, 1000]}
  pools:
    glutamate:
      offset_ppm: 3.0
      protons: 3
      rate_per_s: {start: 5500, bounds: [100, 100000]}
      width_ppm: {start: 2.5, bounds: [0.1, 10]}
