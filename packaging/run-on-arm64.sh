#!/bin/sh
# Usage: run-on-arm64.sh SYSTEM TREE COMMAND...
# Boots the system of arm64-system.sh under QEMU, with no network card, and runs the command in
# a copy of TREE. That and SYSTEM/venv have the same paths as here. Exits with the command's status.
set -eu
system=$(realpath "$1")
tree=$(realpath "$2")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

shift 2
env printf '%q ' env --chdir="$tree" "$@" > "$work/command"
cat > "$work/init" <<'END'
#!/bin/sh
export PATH=/usr/bin:/usr/sbin HOME=/root LANG=C.UTF-8
chmod 1777 /tmp
busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys
busybox mount -t devtmpfs devtmpfs /dev
mkdir /dev/pts /dev/shm
busybox mount -t devpts devpts /dev/pts
busybox mount -t tmpfs tmpfs /dev/shm
ln -s /proc/self/fd /dev/fd
busybox ip link set lo up
uname -srm
setsid --wait bash /command < /dev/null
echo "exit status $?"
busybox poweroff -f
END
chmod +x "$work/init"

# The whole system is one archive that the kernel unpacks into memory, so it needs no disk driver.
archive() { cpio --quiet --create --format=newc --owner=0:0 --directory="$1"; }
with_parents() {
    [ "$1" = / ] || { with_parents "$(dirname "$1")"; echo ".$1"; }
}
{
    (cd "$system/root" && find .) | archive "$system/root"
    for folder in "$system/venv" "$tree"; do
        with_parents "$(dirname "$folder")"
        (cd / && find ".$folder" -path ".$tree/build" -prune -o -print)
    done | archive /
    printf '%s\n' init command | archive "$work"
} > "$work/initrd"

# With -icount, the guest's clocks count its instructions, so they do not leap when this machine is
# busy. A newer processor has pointer authentication, which is slow to emulate.
qemu-system-aarch64 -machine virt -cpu neoverse-n1 -m 4G -nic none -no-reboot \
    -icount shift=1,sleep=off -display none -monitor none -serial stdio \
    -kernel "$system/kernel" -initrd "$work/initrd" \
    -append "console=ttyAMA0 quiet panic=-1 mitigations=off init_on_alloc=0 norandmaps" \
    < /dev/null | tee "$work/console"
grep -q '^exit status 0' "$work/console"
