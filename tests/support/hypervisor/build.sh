#!/bin/bash
# Builds a Debian 13 hypervisor for the host tier.
#   build.sh install ROOT REQUIREMENT...   installs the packages, and vmtop's Python requirements
#   build.sh pack ROOT DIRECTORY           writes root.img, vmlinuz, initrd and an ssh key
set -euo pipefail
step=$1 root=$2
shift 2

packages=(
  bindfs busybox-static ceph-common ceph-fuse ceph-mds ceph-mon ceph-osd conntrack cpio
  cryptsetup-bin dbus e2fsprogs ethtool fio fuse3 glusterfs-client glusterfs-server incus iperf3
  iproute2 iputils-ping jq kmod ksmbd-tools libvirt-clients libvirt-daemon-system
  linux-headers-amd64 linux-image-amd64 linux-perf lvm2 mdadm multipath-tools nasm nbd-client nbdkit
  nfs-common nfs-kernel-server nftables numactl nvme-cli open-iscsi openssh-server
  openvswitch-switch ovmf procps python3 python3-bpfcc qemu-block-extra qemu-system-arm
  qemu-system-modules-spice qemu-system-x86 qemu-utils seabios sshfs strace sysstat
  systemd-container systemd-sysv tgt thin-provisioning-tools trace-cmd udev virtiofsd xfsprogs
  xz-utils zfs-dkms zfsutils-linux
)

install() {
  # The image boots with its own small initrd, so update-initramfs is switched off.
  mmdebstrap --variant=apt --components=main,contrib --include="${packages[*]}" \
    --dpkgopt=force-unsafe-io --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*' --aptopt='Acquire::Check-Valid-Until "false"' \
    --essential-hook='chroot "$1" dpkg-divert --quiet --local --rename /usr/sbin/update-initramfs' \
    --essential-hook='ln -s /bin/true "$1"/usr/sbin/update-initramfs' \
    trixie "$root"
  "$PYTHON" -m pip install --quiet --no-compile --python-version 3.13 --only-binary :all: \
    --target "$root/opt/vmtop/lib" "$@"
  chroot "$root" python3 -m compileall -q /opt/vmtop/lib
}

configure() {
  local units=$root/etc/systemd/system
  rm -f "$units"/{multi-user,timers}.target.wants/*  # A daemon starts when a test asks for it.
  ln -sf /dev/null "$units/serial-getty@ttyS0.service"
  cat >"$units/lab.service" <<'UNIT'
[Service]
ExecStartPre=ip address add 10.0.2.15/24 dev eth0
ExecStartPre=ip link set eth0 up
ExecStart=/usr/sbin/sshd -D -o UsePAM=no
RuntimeDirectory=sshd
KillMode=process
UNIT
  ln -s ../lab.service "$units/multi-user.target.wants/"
  echo hv1 >"$root/etc/hostname"
  echo '127.0.0.1 localhost hv1' >"$root/etc/hosts"
  : >"$root/etc/resolv.conf"
  printf '%s\n' 'security_driver = "none"' 'user = "root"' 'group = "root"' \
    >"$root/etc/libvirt/qemu.conf"
  mkdir -p "$root/opt/vmtop/src" "$root/root/.ssh" "$root/lab"
  printf '%s\n' /opt/vmtop/{src,lib} >"$root/usr/lib/python3/dist-packages/vmtop.pth"
  printf '%s\n' '#!/bin/sh' 'exec python3 -P -m vmtop "$@"' >"$root/usr/local/bin/vmtop"
  chmod +x "$root/usr/local/bin/vmtop"
}

initrd() {  # initrd FILE SCRIPT MODULE...
  local file=$1 script=$2 tree number=10 module
  shift 2
  tree=$(mktemp -d)
  mkdir "$tree"/{bin,dev,proc,new,modules}
  cp "$root/usr/bin/busybox" "$tree/bin/"
  for module in $(chroot "$root" modprobe -S "$release" --show-depends -a "$@" |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }'); do
    number=$((number + 1))
    xz -dcf "$root$module" >"$tree/modules/$number.ko"
  done
  printf '%s\n' '#!/bin/busybox sh' '/bin/busybox --install -s /bin' \
    'mount -t devtmpfs none /dev; mount -t proc none /proc' \
    'for module in /modules/*; do insmod $module; done' "$script" >"$tree/init"
  chmod +x "$tree/init"
  (cd "$tree" && find . | cpio --quiet -o -H newc) >"$file"
  rm -r "$tree"
}

pack() {
  local out=$1 release
  release=$(ls "$root/lib/modules")
  configure
  ssh-keygen -q -t ed25519 -N '' -C lab -f "$out/key"
  cp "$out/key.pub" "$root/root/.ssh/authorized_keys"
  cp "$root/boot/vmlinuz-$release" "$out/vmlinuz"
  initrd "$out/initrd" 'until [ -b /dev/vda ]; do sleep 0.1; done
    mount -t ext4 /dev/vda /new; exec switch_root /new /sbin/init' virtio_blk virtio_net crc32c ext4
  # For the host's own Linux guests. The variables come from their kernel's command line.
  cp "$out/vmlinuz" "$root/lab/vmlinuz"
  initrd "$root/lab/initrd" 'ip address add $address dev eth0; ip link set eth0 up; echo UP
    while :; do ping -q -i $period -s 1000 $peer; sleep 1; done' virtio_net
  mke2fs -q -t ext4 -O ^has_journal -d "$root" "$out/root.img" 10G
}

"$step" "$@"
