# Needs snakemake-executor-plugin-slurm. docs/pipelines.md has figures for sizing jobs.
executor: slurm
jobs: 100
latency-wait: 30
# squeue works also on clusters that keep no accounts.
slurm-status-command: squeue
default-resources:
  mem_mb: 4000
  runtime: 120
