#!/bin/bash
# Train with one DeepSpeed rank for each Slurm task. With dist-reid's environment active:
#
#   sbatch --partition=P --account=A cluster/deepspeed.sbatch --data DATA --out RUN [KEY=VALUE ...]
#
# To run embed, cluster or evaluate instead, put that word before its arguments.
#
# Sizes, with a task for each GPU. sbatch's options override them.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --mem-per-cpu=4G
#SBATCH --time=04:00:00
#
# Five minutes before the time limit, the run saves, and the job goes back into the queue.
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --job-name=dist-reid

set -euo pipefail

case ${1-} in
    train | embed | cluster | evaluate) command=$1 && shift ;;
    *) command=train ;;
esac
# Only these two keep their progress. The others go on until the time limit.
on_warning() {
    if [[ $command =~ ^(train|embed)$ ]]; then trap "$1" USR1; else trap : USR1; fi
}

MASTER_ADDR=$(scontrol show node "$SLURMD_NODENAME" | grep -oP 'NodeAddr=\K\S+')
MASTER_PORT=$(python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])')
export MASTER_ADDR MASTER_PORT

# The ranks end each other on a failure. If srun did, its status would hide theirs.
# Unbound, rank 0 can cluster on the cores of the ranks that wait for it.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --cpu-bind=none --kill-on-bad-exit=0 --wait=120 \
    python -m dist_reid "$command" "$@" &
run=$!

# SIGTERM means that Slurm is ending the job, and has told the ranks: stay while they save.
ending=false
trap 'ending=true' TERM
on_warning 'kill -USR1 "$run" || true'
while kill -0 "$run" 2>/dev/null; do wait "$run" || true; done  # A signal cuts a wait short.
wait "$run" && status=0 || status=$?

# 75: it saved and stopped. 138: the warning came before it had started.
if [[ $status =~ ^(75|138)$ && $ending == false ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
