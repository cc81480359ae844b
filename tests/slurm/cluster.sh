#!/bin/bash
# A Slurm cluster of one node: cluster.sh FOLDER DEBS VENV [FOLDER_TO_SHOW...]
# It must run in namespaces of its own. Its mounts put every file where the examples expect it,
# and its network has only loopback, since Slurm's programs listen on every interface.
set -euo pipefail
work=$1 debs=$2 venv=$3
shift 3
(($$ == 1)) || { echo "run this under unshare" >&2; exit 1; }
ip link set lo up
# Slurm resolves no name unless there is an address besides 127.0.0.1.
ip address add 127.0.0.2/8 dev lo
hostname node-7

mount -t overlay overlay -o "lowerdir=$debs/usr:/usr" /usr
for top in etc opt var; do
  mkdir -p "$work/layers/$top"/{upper,work}
  mount -t overlay overlay \
    -o "lowerdir=/$top,upperdir=$work/layers/$top/upper,workdir=$work/layers/$top/work" "/$top"
done
# The job's user cannot enter root's home, so that is replaced by one with just these folders.
for folder; do mount --bind --mkdir "$folder" "$work/shown$folder"; done
mount -t tmpfs -o mode=755 tmpfs "$HOME"
for folder; do mount --bind --mkdir "$work/shown$folder" "$folder"; done

mkdir -p /etc/slurm /etc/kerneltide /var/spool/slurm{ctld,d}
cp "$work"/*.toml /etc/kerneltide
cp "$work/epilog.sh" /etc/slurm/kerneltide-epilog.sh
ln -sfn "$venv" /opt/kerneltide
echo "127.0.0.1 localhost node-7" >"$work/hosts"
mount --bind "$work/hosts" /etc/hosts
cat >/etc/slurm/slurm.conf <<CONF
ClusterName=test
SlurmctldHost=node-7
AuthType=auth/none
CredType=cred/none
SlurmUser=root
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/slurmd
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
Epilog=/etc/slurm/kerneltide-epilog.sh
NodeName=node-7 CPUs=2
PartitionName=all Nodes=ALL Default=YES
CONF
slurmctld-wlm -D &
slurmd-wlm -D -d /usr/sbin/slurmstepd-wlm &
wait
