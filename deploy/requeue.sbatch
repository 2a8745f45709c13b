#!/bin/sh
# Runs a job over as many allocations as it needs:
#
#     sbatch --nodes=4 --time=4:00:00 requeue.sbatch -n 96 --spares 1 ./program ARGUMENTS
#
# The arguments are those of `dalsegno run`. Recovery lines are kept in DALSEGNO_SHARED_DIR, which
# every node must see. By default that is a new folder in the job's working folder.
#
#SBATCH --no-kill
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120

set -u
# scontrol and squeue are to ask this cluster.
unset SLURM_CLUSTERS
# Slurm does not show a job that it has --no-kill.
export SBATCH_NO_KILL=1
export DALSEGNO_SHARED_DIR="${DALSEGNO_SHARED_DIR:-$PWD/dalsegno-job-$SLURM_JOB_ID}"
export DALSEGNO_STOP_SIGNAL=USR1
# One task of an array has the whole array's number, by which all its tasks would be requeued.
job=${SLURM_ARRAY_JOB_ID:+${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID}
job=${job:-$SLURM_JOB_ID}

if [ -e "$DALSEGNO_SHARED_DIR/job-description" ]; then
    set -- resume "$DALSEGNO_SHARED_DIR"
else
    set -- run "$@"
fi

# With --no-kill, Slurm leaves a job that has lost its batch host idle until its time limit. So up to two
# other nodes watch for that.
if [ "$SLURM_JOB_NUM_NODES" -gt 1 ]; then
    watchers=$((SLURM_JOB_NUM_NODES > 2 ? 2 : 1))
    # The job's requests for GPUs and for a distribution do not fit so few tasks, and srun would refuse them.
    env -u SLURM_GPUS -u SLURM_GPUS_PER_NODE -u SLURM_GPUS_PER_TASK -u SLURM_NTASKS_PER_GPU -u SLURM_CPUS_PER_GPU \
        -u SLURM_MEM_PER_GPU -u SLURM_TRES_PER_TASK -u SLURM_TRES_BIND -u SLURM_GPU_BIND -u SLURM_HOSTFILE -u SLURM_DISTRIBUTION \
        srun --nodes=$watchers --ntasks=$watchers --ntasks-per-node=1 --exclude="$SLURMD_NODENAME" --overlap \
        --gres=none --export=ALL \
        --no-kill --wait=0 --kill-on-bad-exit=0 --mpi=none --input=none --output=/dev/null sh -c "
        trap '' USR1 USR2 QUIT ALRM XCPU XFSZ VTALRM PROF IO PWR
        while sleep 20; do
            nodes=\$(squeue --noheader --jobs=$job --states=running --format=%N)
            hosts=\$(scontrol show hostnames \"\$nodes\") && [ -n \"\$nodes\" ] || continue
            echo \"\$hosts\" | grep -qxF $SLURMD_NODENAME || scontrol requeue $job
        done" 2>/dev/null &
fi

lines() { echo "$DALSEGNO_SHARED_DIR"/lines/*/manifest; }
earlier=$(lines)

# The signal comes to this shell, which takes it only while the command is in the background. There it would
# lose the standard input, unless that is passed on by another number.
exec 3<&0
dalsegno "$@" <&3 3<&- &
command=$!
trap 'kill -USR1 "$command"; signalled=yes' USR1
signalled=yes
while [ -n "$signalled" ]; do
    signalled=
    wait "$command"
    status=$?
done

if [ "$status" -eq 75 ]; then
    # A job that has saved nothing would do the same work in every allocation.
    if [ "$(lines)" != "$earlier" ] || grep -qs resume-command "$DALSEGNO_SHARED_DIR/job-description"; then
        scontrol requeue "$job"
    else
        echo "requeue.sbatch: the job has made no new recovery line, so it is not requeued" >&2
    fi
fi
exit "$status"
