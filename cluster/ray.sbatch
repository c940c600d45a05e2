#!/bin/bash
# Train on a Ray cluster that lives as long as the job. With dist-reid's environment active:
#
#   sbatch --partition=P --account=A cluster/ray.sbatch --data DATA --out RUN [KEY=VALUE ...]
#
# To run embed, cluster or evaluate instead, put that word before its arguments.
#
# Sizes, with a task for each GPU. Each task becomes a Ray worker. sbatch's options override them.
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
#SBATCH --job-name=dist-reid-ray

set -euo pipefail

case ${1-} in
    train | embed | cluster | evaluate) command=$1 && shift ;;
    *) command=train ;;
esac
# Only these two keep their progress. The others go on until the time limit.
on_warning() {
    if [[ $command =~ ^(train|embed)$ ]]; then trap "$1" USR1; else trap : USR1; fi
}
on_warning 'exec scontrol requeue "$SLURM_JOB_ID"'  # Until there is a run to save.

free_port() {
    python -c 'import socket; print(socket.create_server(("", 0)).getsockname()[1])'
}

# Slurm ends these steps with the job. `ray stop` would end other jobs' Ray processes too.
start_ray() {
    local nodes=$1 place=$2 cpus=$((SLURM_NTASKS_PER_NODE * SLURM_CPUS_PER_TASK))
    shift 2
    # Port 0 is any free one. Tensors travel by NCCL or gloo, so the object store can be small.
    srun --nodes="$nodes" --ntasks="$nodes" --ntasks-per-node=1 "$place" --cpus-per-task="$cpus" \
        --kill-on-bad-exit=0 --wait=0 \
        ray start --block --num-cpus="$cpus" --num-gpus="${SLURM_GPUS_ON_NODE:-0}" \
        --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0 \
        --object-store-memory=200000000 --disable-usage-stats "$@" >>"$log" 2>&1 &
    local step=$!
    started=$((started + nodes))
    local deadline=$((SECONDS + 600))
    until (($(grep -c 'Ray runtime started' "$log") >= started)); do
        if ! kill -0 "$step" 2>/dev/null || ((SECONDS > deadline)); then
            cat "$log" - <<<"Ray did not start on every node. Its messages are above." >&2
            exit 1
        fi
        sleep 0.5
    done
}

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
RAY_AUTH_TOKEN=$(ray get-auth-token --generate)
export RAY_AUTH_TOKEN
folder=$(mktemp -d "${RAY_TMPDIR:-/tmp}/ray-$SLURM_JOB_ID-XXXX")
log=$folder/start.log started=0
touch "$log"
head=$(scontrol show node "$SLURMD_NODENAME" | grep -oP 'NodeAddr=\K\S+')
# Another node looks it up: on Debian and Ubuntu, a host's own name stands for 127.0.1.1.
elsewhere=()
if ((SLURM_JOB_NUM_NODES > 1)); then
    elsewhere=(srun --nodes=1 --ntasks=1 --ntasks-per-node=1 --exclude="$SLURMD_NODENAME")
fi
head=$("${elsewhere[@]}" getent ahostsv4 "$head" | awk 'NR == 1 { print $1 }')
port=$(free_port)
export RAY_ADDRESS=$head:$port  # Else Ray Train looks among the node's processes, other jobs' too.

start_ray 1 --nodelist="$SLURMD_NODENAME" --head --node-ip-address="$head" --port="$port" \
    --ray-client-server-port="$(free_port)" --include-dashboard=false --dashboard-host=127.0.0.1 \
    --temp-dir="$folder"
if ((SLURM_JOB_NUM_NODES > 1)); then
    start_ray $((SLURM_JOB_NUM_NODES - 1)) --exclude="$SLURMD_NODENAME" --address="$RAY_ADDRESS"
fi

python -m dist_reid "$command" --ray "$RAY_ADDRESS" \
    --ranks $((SLURM_JOB_NUM_NODES * SLURM_NTASKS_PER_NODE)) "$@" &
run=$!

on_warning 'kill -USR1 "$run" || true'
while kill -0 "$run" 2>/dev/null; do wait "$run" || true; done  # A signal cuts a wait short.
wait "$run" && status=0 || status=$?

# 75: it saved and stopped. 138: the warning came before it had started.
if [[ $status =~ ^(75|138)$ ]]; then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
