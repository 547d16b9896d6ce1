#!/usr/bin/env bash
# Submits a sharded analysis: one job to fit, an array of shards, then a merge that waits for all.
#
#   submit.sh SHARDS OUT COMMAND [OPTION...]
#   submit.sh 20 results/gwas mixprior --config gwas.toml
#
# sbatch's own variables set the rest, such as SBATCH_PARTITION and SBATCH_MEM_PER_NODE.
# Prints the merge job's id.
#SBATCH --cpus-per-task=1
#SBATCH --mem=4G
#SBATCH --time=02:00:00
#SBATCH --requeue
set -euo pipefail

if [[ ${1:-} != --step ]]; then
    (($# >= 3)) || { echo "usage: submit.sh SHARDS OUT COMMAND [OPTION...]" >&2; exit 2; }
    mkdir -p "$2.shards"
    submit=(sbatch --parsable --kill-on-invalid-dep=yes --output "$2.shards/%x.%A.%a.log")
    fit=$("${submit[@]}" --job-name fit "$0" --step fit "$@")
    array=$("${submit[@]}" --job-name shard --array "1-$1" --dependency "afterok:${fit%;*}" \
        "$0" --step shard "$@")
    "${submit[@]}" --job-name merge --dependency "afterok:${array%;*}" "$0" --step merge "$@"
    exit
fi

step=$2 shards=$3 out=$4
shift 4
# bhgen takes its threads and memory limit from the allocation. --resume continues a job that
# was pre-empted and requeued, and otherwise changes nothing.
case $step in
fit)
    exec bhgen "$@" --resume --fit-only --out "$out.shards/fit"
    ;;
shard)
    exec bhgen "$@" --resume --hyper "$out.shards/fit.hyper.json" \
        --shard "$SLURM_ARRAY_TASK_ID/$shards" --out "$out.shards/$SLURM_ARRAY_TASK_ID"
    ;;
merge)
    mapfile -t parts < <(seq "$shards")
    exec bhgen merge "${parts[@]/#/"$out.shards/"}" --report --out "$out"
    ;;
esac
