from pathlib import Path

import compogen
from compogen.support.errors import counted


def verify(path: Path, /) -> None:
    """Check every stored byte of a dataset or a run against its checksum.

    Args:
        path: A dataset or a run.
    """
    found = compogen.verify(path)
    print(f"{counted(len(found.checked), 'file is', 'files are')} intact.")
    if found.unchecked:
        print(
            f"{counted(len(found.unchecked), 'file has', 'files have')} no checksum, so a changed value would go "
            "unnoticed there. (The first release stored one only for a dataset's arrays.)"
        )
        print(*(f"  {file}" for file in found.unchecked), sep="\n")
