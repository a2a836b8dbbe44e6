"""What a container's root shell can tell of its processors, disk and limits."""

import re
from collections import Counter
from dataclasses import replace

from berbench.sandbox.common import WORKDIR
from berbench.sandbox.docker.shell import Shell
from berbench.sandbox.monitor import Space
from berbench.sandbox.protocol import Exit

# A shell that cannot fork may exit, so `spare` starts a program only with process ids to spare.
# The files of both versions of cgroups are tried.
FUNCTIONS = """
spare() {
    spare_now=0 spare_max=max
    for spare_in in /sys/fs/cgroup /sys/fs/cgroup/pids; do
        read -r spare_now <$spare_in/pids.current && read -r spare_max <$spare_in/pids.max && break
    done
    [ "$spare_max" = max ] || [ $((spare_now * 2)) -lt "$spare_max" ] || return 0
    command eval "$1" || :
} 2>/dev/null
counters() {
    for counted in memory.events pids.events pids/pids.events memory/memory.oom_control \\
        memory/memory.max_usage_in_bytes; do
        while read -r counter; do echo "${counted#*/} $counter"; done <"/sys/fs/cgroup/$counted"
    done
    :
} 2>/dev/null
"""
_THREADS = "grep -aH ^ /proc/[0-9]*/task/*/stat /proc/[0-9]*/task/*/schedstat"
_NEAR_LIMIT = 0.9


def threads(shell: Shell) -> list[bytes]:
    """Returns the threads' lines for a `Monitor`, without the shell's own."""
    own, *lines = shell.run_in_place(f"echo /proc/$$/; spare '{_THREADS}'").split(b"\n")
    return [line for line in lines if not line.startswith(own)]


def disk(shell: Shell) -> tuple[Space, Space] | None:
    """Returns what is free on the container's disk, and the disk's size."""
    words = shell.run_in_place(f"""spare 'stat -fc "%S %a %d %b %c" {WORKDIR}'""").split()
    if len(words) != 5:
        return None
    block, free_blocks, free_inodes, blocks, inodes = map(int, words)
    return (free_blocks * block, free_inodes), (blocks * block, inodes)


def used(shell: Shell) -> Space:
    """Returns the space in files that are newer than the container, even if removed but open."""
    new = "find / -xdev -newerct @$(stat -c %Z /etc/hostname) -printf '%b\\n'"
    anywhere = f"find {WORKDIR} /berbench /home /tmp /var/tmp -xdev -exec stat -c %b {{}} +"
    listing = shell.run(f"{{ if find / -prune -printf ''; then {new}; else {anywhere}; fi; }} || :")
    blocks = [int(word) for word in listing.split()]
    # Only their own user may look at processes' open files.
    argv = ["/bin/sh", "-c", "PATH=/usr/bin:/bin; stat -Lc '%h %i %b' /proc/[0-9]*/fd/*"]
    api = shell.engine.api
    opened = api.exec_start(api.exec_create(shell.container, argv, user="agent"))
    blocks += map(int, dict(re.findall(rb"^0 (\d+) (\d+)$", opened, re.MULTILINE)).values())
    return sum(blocks) * 512, len(blocks)


def counters(shell: Shell) -> Counter[str]:
    """Returns the kernel's counts of what the container's limits have refused or killed."""
    found: Counter[str] = Counter()
    for line in shell.run_in_place("counters").decode().splitlines():
        name, _, number = line.rpartition(" ")
        if number.isdigit():
            found[name] = int(number)
    return found


def with_limits(exit: Exit, before: Counter[str], after: Counter[str], memory_bytes: int) -> Exit:
    """Adds to `exit` what the counters show to have happened during its command."""
    new = after - before
    killed = bool(new["memory.events oom_kill"] or new["memory.oom_control oom_kill"])
    peak_bytes = after["memory.max_usage_in_bytes"]
    at_limit = bool(new["memory.events oom"]) or peak_bytes >= _NEAR_LIMIT * memory_bytes
    return replace(
        exit,
        over_memory=killed and at_limit,
        over_processes=bool(new["pids.events max"]),
        machine_out_of_memory=killed and not at_limit,
    )
