# Snakemake applies this to every run.
rerun-incomplete: true # a job that was killed is simply run again
keep-going: true # one bad scan stops no other
scheduler: greedy # the default starts a solver at each step, which is slow with hundreds of jobs
# Without `code`, which goes by the scripts' dates. Each rule has a digest of its code among its params.
rerun-triggers: [mtime, params, input, software-env]
