#!/usr/bin/env bash
# Makes a minimal Debian 12 in a folder, with an ordinary user who has sudo, or runs a script in it.
#   debian_root.sh make FOLDER
#   debian_root.sh run FOLDER USER SCRIPT
set -euo pipefail
root=$2

case $1 in
  make)
    # The new system trusts the same certificates as this host.
    mkdir -p "$root/usr/local/share"
    cp -r /usr/local/share/ca-certificates "$root/usr/local/share/" 2>/dev/null || true
    unshare --mount debootstrap --variant=minbase --include=ca-certificates,sudo bookworm "$root"
    cp /etc/hosts "$root/etc/"
    chroot "$root" useradd --create-home --shell /bin/bash user
    echo 'user ALL=(ALL) NOPASSWD: ALL' >"$root/etc/sudoers.d/user"
    ;;
  run) exec unshare --mount --pid --fork --kill-child "$0" inside "${@:2}" ;;
  inside)
    mount -t proc proc "$root/proc"
    mount --rbind /sys "$root/sys"
    mount --rbind /dev "$root/dev"
    mount -t tmpfs shm "$root/dev/shm"
    # This shell stays as process 1, to reap orphans.
    env -i "$(command -v chroot)" "$root" /bin/su --login "$3" --command "set -eux; $4" || exit
    ;;
esac
