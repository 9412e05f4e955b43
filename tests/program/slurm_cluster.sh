#!/usr/bin/env bash
# A SLURM cluster of one node, in a network namespace that has only loopback:  slurm_cluster.sh DIR
# It writes DIR/ready once it takes jobs, and runs until it is killed.
set -euo pipefail
folder=$1
node=$(hostname -s)
ip link set lo up
# With 127.0.0.1 alone, getaddrinfo finds no address at all.
ip address add 127.0.0.2/8 dev lo

mkdir -p "$folder"/{state,spool}
cat >"$folder/slurm.conf" <<END
ClusterName=test
SlurmctldHost=$node(127.0.0.1)
SlurmUser=root
SlurmdUser=root
AuthType=auth/munge
AuthInfo=socket=$folder/munge.socket,cred_expire=5
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=2
MailProg=/bin/true
ReturnToService=2
KillWait=5
NodeName=$node NodeAddr=127.0.0.1 CPUs=16
PartitionName=all Nodes=ALL Default=YES MaxTime=INFINITE State=UP
END
export SLURM_CONF=$folder/slurm.conf

mungekey --create --keyfile "$folder/munge.key"
munged --foreground --force --socket="$folder/munge.socket" --key-file="$folder/munge.key" \
  --pid-file="$folder/munge.pid" --seed-file="$folder/munge.seed" &
sleep 1
slurmctld -D -c &
slurmd -D &
for _ in {1..120}; do
  [[ $(sinfo --noheader --format=%t 2>/dev/null) != idle ]] || break
  sleep 0.5
done
touch "$folder/ready"
wait
