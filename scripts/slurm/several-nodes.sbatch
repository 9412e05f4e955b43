#!/usr/bin/env bash
# Trains on the GPUs of several nodes, outlives lost ranks, and requeues itself until the run is done.
#   sbatch several-nodes.sbatch --model resnet18 --data DIR --out RUN
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --no-kill
#SBATCH --open-mode=append
# `sbatch --export=NONE` drops your PATH, so installing halay adds its folder to the next line.
export PATH=$PATH
# SLURM sends the --signal above only to this shell, so exec is needed for `halay run` to get it.
# Remove --srun to start the ranks with mpirun instead.
exec halay run --srun --requeue -- halay train --device cuda "$@"
