"""Runs the commands that findings print about memory and writeback, and sees the victim recover."""

import pytest

from benchmarks.blind import draws
from benchmarks.blind.failures import memory, writeback
from benchmarks.blind.hosts import balloon
from tests.advice.test_priorities import DB, assert_relieves
from tests.support.core import wait_for


def staged(lab, cases, fault, strength=0.3):
    """Only db works there."""
    draw = draws.draw(0, cases, fault)._replace(strength=strength)
    return draw.case.stage(lab, draw._replace(subject=DB, bystanders=(), sleepers=()))


@pytest.mark.parametrize("fault", ["memory-limit", "memory-taken-by-program"])
def test_a_cgroups_memory_limit(lab, fault):
    host = staged(lab, memory.CASES, fault)

    def disturb():
        host.turn(1)
        return rf"^echo \d+ > \S+/{lab.directory.name}-\d+/memory\.\w+$"

    assert_relieves(lab, host.workers[0].rounds, disturb, "swapping")


def test_a_program_that_floods_a_disk_through_the_page_cache(lab):
    host = staged(lab, writeback.CASES, "writeback-flood")

    def disturb():
        host.turn(1)
        return rf"^kill -STOP {host.tar.pid}$"

    assert_relieves(lab, host.workers[0].rounds, disturb, "disk-neighbour")


def test_a_balloon_that_makes_its_guest_swap(lab):
    host = staged(lab, balloon.CASES, "balloon", strength=0)

    def disturb():
        """In small steps, because a guest may panic if it loses the memory all at once."""
        for left_mib in reversed(range(host.left_mib(1), balloon.SIZE_MIB, 8)):
            host.leave(left_mib)
            done = host.rounds()
            wait_for(lambda done=done: host.rounds() > done + 5, "the guest to work on")
        return "^virsh setmem --domain db "

    assert_relieves(lab, host.rounds, disturb, "swapping", host.libvirt.run, host.prefix)
