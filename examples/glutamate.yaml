# Six measured tubes of 100 mM glutamate at 11.7 T. docs/validation.md credits the data.
scans:
  glutamate:
    kind: cest
    path: $SPINFIT_DATA/glutamate/spectra.csv
    samples: $SPINFIT_DATA/glutamate/samples.csv # T1 of each tube
    field_mhz: 500
    reference: [-20]
    recovery_s: 3.9
    pools:
      - glutamate:
          pools: {amine: {offset_ppm: 3, protons: 3, rate_per_s: {start: 5000, bounds: [100, 100000]}}}
