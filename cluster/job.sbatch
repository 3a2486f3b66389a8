#!/bin/bash
# One run on several GPUs, with a task for each. Before its time limit it saves and queues itself
# again. In the checkout, with the environment active:
#
#   sbatch cluster/job.sbatch --config=imagenet_biag --data_dir=DATA --workdir=RUN
#
# Options before the script's name replace these:
#SBATCH --nodes=2 --ntasks-per-node=4 --gres=gpu:4 --cpus-per-task=12
#SBATCH --time=24:00:00 --signal=B:USR1@300 --requeue --open-mode=append

if [[ " $* " == *" --fresh "* ]]; then
    echo "error: with --fresh, every requeue would start again; use a new --workdir" >&2
    exit 1
fi
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
((SLURM_NTASKS > 1)) && set -- --cluster=slurm "$@"

# SLURM does not requeue a job that runs out of time, so the script does that itself.
trap 'out_of_time=1; scancel --signal=TERM "$job"' USR1
srun --kill-on-bad-exit --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" python launch.py "$@" &
wait $!
status=$?
if ((out_of_time)); then
    wait $!  # The signal ended the first wait. This one lasts until the checkpoint is written.
    status=$?
    ((status != 0 && ${SLURM_RESTART_COUNT:-0} < 50)) && scontrol requeue "$job"
fi
exit $status
