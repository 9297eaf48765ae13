import platform
import subprocess
import sys

import pytest

# It prints the page faults of filling 64 MiB that has been used and freed before.
STEPS = """
import resource, sys
from compogen.support.memory import keep_freed_memory

if sys.argv[1] == "keep":
    keep_freed_memory()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    blocks = [b"1" * 2**20 for _ in range(64)]
    del blocks
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="It only changes glibc's allocator.")
def test_freed_memory_is_reused_without_page_faults():
    kept, plain = (int(subprocess.check_output([sys.executable, "-c", STEPS, mode])) for mode in ("keep", "plain"))
    if not plain:
        pytest.skip("This system does not count page faults.")
    assert kept < plain / 10
