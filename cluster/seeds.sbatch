#!/bin/bash
# A job array of seeds, on one GPU each. In the checkout, with the environment active:
#
#   sbatch cluster/seeds.sbatch runs/biag --config=cifar_biag
#   fscil compare runs/biag
#
# Options before the script's name replace these:
#SBATCH --array=0-4 --ntasks=1 --gres=gpu:1 --cpus-per-task=8
#SBATCH --time=04:00:00 --signal=B:USR1@300 --requeue --open-mode=append

if [[ -z $1 || $1 == -* ]]; then
    echo "error: the first argument must be the folder of the runs" >&2
    exit 1
fi
seed=$SLURM_ARRAY_TASK_ID
exec bash cluster/job.sbatch "${@:2}" --config.seed="$seed" --workdir="$1/seed$seed"
