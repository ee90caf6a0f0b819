#!/bin/bash
# two-hosts.sh COMMAND...: runs the command on the first of two hosts, a and b, that exist only while it runs.
#
# Each host is a network namespace with its own name and /dev/shm, and sees ./a or ./b as its working folder, ./here.
# A veth pair joins each to a bridge. All of it lies in namespaces of this script's own, which have no way out, need no
# root, and end with every process in them. The command finds these on its PATH:
#
#     on-host HOST COMMAND...   runs a command there
#     cut-link                  drops every packet between the two from then on, and tells neither
set -euo pipefail

if [[ $$ != 1 ]]; then
    exec unshare --map-root-user --net --pid --uts --fork --mount-proc --kill-child "$0" "$@"
fi

mount -t tmpfs none /run
mkdir -p /run/bin a b here
export PATH=/run/bin:$PATH:/usr/sbin:/sbin TWO_HOSTS=$PWD
ip link add name switch up type bridge

number=0 # in 192.0.2.0/24, which is reserved for examples
for host in a b; do
    ip netns add $host
    ip link add name to-$host master switch up type veth peer name eth0 netns $host
    ip -netns $host address add 192.0.2.$((++number))/24 dev eth0
    ip -netns $host link set dev eth0 up
    ip -netns $host link set dev lo up
    echo "192.0.2.$number $host" >>/run/hosts
    mkdir -p /run/$host/{shm,tmp}
done
echo "127.0.0.1 localhost" >>/run/hosts
mount --bind /run/hosts /etc/hosts

# program NAME: a script on the PATH, from standard input.
program() {
    { echo '#!/bin/sh -e' && cat; } >"/run/bin/$1"
    chmod +x "/run/bin/$1"
}

program on-host <<'END'
exec nsenter --net="/run/netns/$1" unshare --uts --mount sh -ec '
    hostname "$0"
    mount --bind "/run/$0/shm" /dev/shm
    mount --bind "$TWO_HOSTS/$0" "$TWO_HOSTS/here"
    cd "$TWO_HOSTS/here"
    TMPDIR=/run/$0/tmp exec "$@"' "$@"
END

ip netns attach switch 1
program cut-link <<'END'
ip -netns switch link set dev to-b nomaster
END

# In place of ssh. It lets go of what it starts, so that mpirun can reach that over the link only.
program start-remotely <<'END'
host=$1
shift
setsid --fork on-host "$host" sh -c "$*" </dev/null >>"$TWO_HOSTS/$host.log" 2>&1
END

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_plm_rsh_agent=start-remotely
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=eth0 OMPI_MCA_oob_tcp_if_include=eth0
# This shell stays as process 1, which collects the orphans.
on-host a "$@"
