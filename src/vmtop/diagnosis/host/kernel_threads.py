"""Kernel threads that do I/O on behalf of others. They appear in traces, but are never culprits."""

import re

from vmtop.sample.labels import identity

_CARRIERS = re.compile(
    "|".join(
        (
            r"kworker(/.*)?|ksoftirqd/\d+|kswapd\d+|kblockd|flush-\d+:\d+",  # Writeback, and swap.
            r"md\w+_(raid\d*|multipath)|mdX_.*",  # A resync has a thread of its own.
            r"dmcrypt_write.*|kcryptd.*|kdmflush.*|kcopyd|dm-thin|kvdo.*|vdo\d+:.*|bcache_.*",
            r"jbd2/.*|kjournald|xfsaild/.*|xfs-.*|btrfs-(transact|cleaner|endio|worker).*|f2fs_.*",
            r"txg_(sync|quiesce)|z_(wr|rd|null|fr|cl|ioctl|flush|trim)_.*|z_zvol|zvol.*",
            r"dp_sync_taskq|dp_zil_clean.*|l2arc_feed",
            r"loop\d+|drbd\d*_.*|nfsd|iscsi_(trx|ttx)|target_submissi.*",
        )
    )
)


def is_carrier(name: str) -> bool:
    """Whether it is such a thread. A VM never is, whatever its name."""
    return _CARRIERS.fullmatch(identity(name)) is not None
