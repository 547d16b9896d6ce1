"""Ends the process at once on SIGINT or SIGTERM, and removes its unfinished files.

Python's own handlers wait for the interpreter, which a long call into LAPACK or a kernel can keep
for minutes. This handler calls only functions that are safe inside one.
"""

from libc.signal cimport SIG_IGN, SIGINT, SIGTERM, signal
from libc.string cimport strdup
from posix.unistd cimport _exit, unlink, write

cdef enum:
    MAX_FILES = 65536

cdef char* unfinished[MAX_FILES]
cdef int n_unfinished = 0


cdef void stop(int number) noexcept nogil:
    cdef int k
    for k in range(n_unfinished):
        unlink(unfinished[k])
    if number == SIGINT:
        write(2, b"\nbhgen: interrupted\n", 20)
    else:
        write(2, b"\nbhgen: terminated\n", 19)
    _exit(128 + number)


def stop_on_signals():
    signal(SIGINT, stop)
    signal(SIGTERM, stop)


def ignore_signals():
    """For the moment in which finished files take their names."""
    signal(SIGINT, SIG_IGN)
    signal(SIGTERM, SIG_IGN)


def remove_on_signal(bytes path):
    global n_unfinished
    if n_unfinished < MAX_FILES:
        unfinished[n_unfinished] = strdup(path)
        n_unfinished += 1
