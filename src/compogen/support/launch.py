"""What `accelerate launch` or `torchrun` has told this process. It needs no torch."""

import os


def launched_processes() -> int:
    count = os.environ.get("WORLD_SIZE", "")
    return int(count) if count.isdecimal() and "RANK" in os.environ else 1


def is_follower() -> bool:
    """Whether this is one of several launched processes, and not the first. Followers print and write nothing."""
    return launched_processes() > 1 and os.environ["RANK"] != "0"
