# A measured 7 T brain slice. B1 and saturation time are unknown, so the fit is Lorentzian.
scans:
  brain:
    kind: cest
    path: $SPINFIT_DATA/brain_cest/cest.nii.gz
    offsets_ppm: $SPINFIT_DATA/brain_cest/offsets_ppm.txt
    field_mhz: 298
    model: lorentzian
    pools: brain
    contrasts_ppm: [3.5]
