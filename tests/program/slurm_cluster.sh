#!/usr/bin/env bash
# Starts a SLURM cluster of two nodes. Usage: scripts/hosts 2 slurm_cluster.sh DIR
# It writes DIR/ready once it takes jobs, and runs until it is killed.
set -euo pipefail
folder=$1
controller=$(hostname -s)

# The prolog sets these variables for all jobs, as a site would, so they survive --export=NONE.
cat >"$folder/prolog" <<END
#!/bin/sh
echo export OMPI_MCA_pml=ob1
echo export OMPI_MCA_mpi_yield_when_idle=1
echo export CUDA_VISIBLE_DEVICES=
echo export HALAY_TEST_JOB=$folder
END
chmod +x "$folder/prolog"
mkdir -p "$folder"/{state,spool-host{1,2},tmp-host{1,2}}
cat >"$folder/slurm.conf" <<END
ClusterName=test
SlurmctldHost=$controller(10.77.0.254)
SlurmUser=root
SlurmdUser=root
AuthType=auth/munge
AuthInfo=socket=$folder/munge.socket,cred_expire=5
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool-%n
TmpFS=$folder/tmp-%n
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
TaskProlog=$folder/prolog
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=2
MailProg=/bin/true
ReturnToService=2
KillWait=5
NodeName=host[1-2] CPUs=16
PartitionName=all Nodes=ALL Default=YES MaxTime=INFINITE State=UP
END
export SLURM_CONF=$folder/slurm.conf

mungekey --create --keyfile "$folder/munge.key"
munged --foreground --force --socket="$folder/munge.socket" --key-file="$folder/munge.key" \
  --pid-file="$folder/munge.pid" --seed-file="$folder/munge.seed" &
sleep 1
slurmctld -D -c &
for node in host1 host2; do
  "$(dirname "$0")/../../scripts/hosts" --enter $node exec slurmd -D -N $node &
done
for _ in {1..120}; do
  [[ $(sinfo --noheader --format=%t 2>/dev/null) != idle ]] || break
  sleep 0.5
done
touch "$folder/ready"
wait
