"""Where the command starts. It imports almost nothing, so that even an early Ctrl-C is quiet."""

import os
import signal
import sys
from typing import NoReturn


def main() -> NoReturn:
    _reserve_standard_descriptors()
    handle_signals()
    try:
        from firstping.cli.main import run

        sys.exit(run(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(1)


def _reserve_standard_descriptors() -> None:
    """Otherwise the next file opened takes a closed one's number, and receives what a library writes to stderr."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


def handle_signals() -> None:
    """A cancelled CI job and a closed terminal clean up as Ctrl-C does. What nohup or `&` ignores stays ignored."""
    hangups = [each for each in signal.Signals if each.name == "SIGHUP"]  # Windows has none

    def interrupt(*_: object) -> NoReturn:
        # A closed terminal hangs up twice, through the shell and the kernel. The second must not stop the clean-up.
        for hangup in hangups:
            signal.signal(hangup, lambda *_: None)
        raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGTERM, *hangups):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)


if __name__ == "__main__":
    main()
