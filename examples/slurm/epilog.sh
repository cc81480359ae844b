#!/bin/bash
# Delivers what a job left in its spool when Slurm ended its shipper. In slurm.conf:
#   Epilog=/etc/slurm/kerneltide-epilog.sh
# Nodes that run the node agent do not need it.

# Slurm gives an epilogue no PATH and none of the job's variables.
PATH=/opt/kerneltide/bin:/usr/local/bin:/usr/bin:/bin
config=/etc/kerneltide/jobs.toml
# Where the job's TMPDIR leads, unless that file sets `spool`.
tmp=/tmp

# As the job's user, who owns the spool and must not be able to make root read or delete files.
as_user=()
if ((EUID != SLURM_JOB_UID)); then
  as_user=(setpriv --reuid "$SLURM_JOB_UID" --regid "$SLURM_JOB_GID" --init-groups)
fi

cd / && timeout --kill-after 5 60 "${as_user[@]}" env -i PATH="$PATH" TMPDIR="$tmp" \
  kerneltide agent --drain --config "$config" 2>&1 | logger --tag kerneltide-epilog

# Any other status would make Slurm drain the node. What is left waits for the user's next job.
exit 0
