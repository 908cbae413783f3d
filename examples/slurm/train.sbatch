#!/bin/bash
# Runs a recipe on 8 nodes of 8 GPUs:  sbatch train.sbatch vilt/pretraining [key=value ...]
# The nodes must share output_dir and the Hugging Face cache. A requeued or resubmitted job resumes by itself.
#SBATCH --job-name=vlp-hf
#SBATCH --nodes=8
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=80
#SBATCH --time=48:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

export OMP_NUM_THREADS=1  # the loader's workers use the cores
head_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

srun --kill-on-bad-exit --cpus-per-task="$SLURM_CPUS_PER_TASK" \
    torchrun --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node=gpu \
    --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" --rdzv-endpoint="$head_node:29500" \
    -m vlp_hf_cli train "$@"
