"""Runs one job's processes side by side, and prints what they used as the last line.

It is a program of its own because Linux counts a parent's peak memory towards its child's, and the driver holds
whole answers in memory.
"""

import json
import os
import signal
import sys
import time


def main() -> int:
    commands: list[list[str]] = json.loads(sys.argv[1])
    started = time.perf_counter()
    running = {os.posix_spawnp(command[0], command, os.environ) for command in commands}
    cpu_seconds, peak_rss_kib = 0.0, 0
    try:
        while running:
            pid, status, usage = os.wait4(-1, 0)
            running.remove(pid)
            if status:
                return os.waitstatus_to_exitcode(status)
            cpu_seconds += usage.ru_utime + usage.ru_stime
            peak_rss_kib += usage.ru_maxrss
    finally:
        for pid in running:
            os.kill(pid, signal.SIGKILL)
    print(json.dumps([time.perf_counter() - started, cpu_seconds, peak_rss_kib]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
