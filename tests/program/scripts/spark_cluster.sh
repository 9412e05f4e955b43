#!/usr/bin/env bash
# Starts a Spark master and a worker on each of two hosts, and then runs a command. It must itself
# be started by scripts/hosts.
#   spark_cluster.sh FOLDER COMMAND...
set -euo pipefail
folder=$1
hosts=$(dirname "$0")/../../../scripts/hosts
spark_class=$SPARK_HOME/bin/spark-class
daemon=org.apache.spark.deploy
export SPARK_DAEMON_MEMORY=512m
# halay.spark must start its daemons without the ssh replacement that scripts/hosts sets up.
unset OMPI_MCA_plm_rsh_agent PRTE_MCA_plm_ssh_agent

SPARK_LOCAL_IP=10.77.0.254 "$spark_class" $daemon.master.Master --host 10.77.0.254 >"$folder/master.log" 2>&1 &
started=($!)
for number in 1 2; do
  SPARK_LOCAL_IP=10.77.0.$number "$hosts" --enter host$number exec "$spark_class" $daemon.worker.Worker \
    --cores $((3 - number)) --memory 2g --work-dir "$folder/work$number" spark://10.77.0.254:7077 \
    >"$folder/worker$number.log" 2>&1 &
  started+=($!)
done
trap 'kill "${started[@]}"; wait' EXIT
SPARK_LOCAL_IP=10.77.0.254 "${@:2}"
