#!/bin/bash
#SBATCH --job-name=tbm
#SBATCH --gpus=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# From the checkout: sbatch docs/slurm.sh --data download.zip --labels collection.csv --profile paper
# A job that is requeued or submitted again goes on from the last finished scan or epoch.
exec .venv/bin/tbm run -p device gpu "$@"
