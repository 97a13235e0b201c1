#!/bin/sh
# vmtop with its own Python, for glibc @GLIBC@ or later. The archive after this script is unpacked once.
home=${VMTOP_HOME:-${XDG_CACHE_HOME:-${HOME:-/root}/.cache}}/vmtop-@DIGEST@-$(id -u)
if [ ! -x "$home/bin/python3" ]; then
    draft=
    trap 'rm -rf "$draft"' EXIT
    trap 'exit 1' HUP INT TERM
    if ! { mkdir -p "${home%/*}" && draft=$(mktemp -d "$home.XXXXXX") &&
        tail -n +@LINES@ "$0" | tar -xzof - -C "$draft" && "$draft/bin/python3" -I -c ''; }; then
        echo "vmtop: cannot unpack and run in ${home%/*}; it needs glibc @GLIBC@, and VMTOP_HOME names another place" >&2
        exit 1
    fi
    mv -T "$draft" "$home" 2>/dev/null || rm -rf "$draft"  # Another vmtop was faster.
fi
if [ ! -O "$home" ]; then
    echo "vmtop: $home belongs to another user" >&2
    exit 1
fi
unset PYTHONHOME PYTHONPATH
PYTHONNOUSERSITE=1 exec "$home/bin/python3" -P -m vmtop "$@"
