# The validation's scan of QIBA's simulated reference object; the rule unpack_qiba makes its files.
qiba:
  kind: dce
  simulated: true
  path: results/validation/inputs/qiba
  series: dynamic
  mask: results/validation/inputs/qiba_patches.nii.gz
  t1_ms: 1000
  relaxivity_per_mM_s: 4.5
  aif: {mask: results/validation/inputs/qiba_blood.nii.gz, t1_ms: 1440, haematocrit: 0.45}
