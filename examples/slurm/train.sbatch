#!/bin/bash
# One task for each GPU, each under the agent. See docs/rollout.md.
#SBATCH --job-name=llama
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=8
# Add your site's options for GPUs, such as --gpus-per-task=1.

# Names Kafka, or the node agent's folder.
export KERNELTIDE_CONFIG=${KERNELTIDE_CONFIG:-/etc/kerneltide/jobs.toml}

# The agent goes after srun, so that it runs on every node. Baselines belong to the workload's
# name, so that is the job's name and not its id.
srun kerneltide agent --workload "$SLURM_JOB_NAME" -- python train.py "$@"
