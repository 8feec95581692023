# A measured in vivo ParaVision scan. Offsets, repeats, B1 and field come from its headers.
scans:
  bruker:
    kind: cest
    path: $SPINFIT_DATA/bruker_cest/4
    model: lorentzian
    pools: [iopamidol, mt]
