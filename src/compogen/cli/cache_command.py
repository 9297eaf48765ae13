"""`compogen cache`."""

from collections import Counter
from contextlib import suppress


def cache(clear: bool = False) -> None:
    """Show where the cache of frozen features is, and its size.

    Args:
        clear: Delete the files that compogen wrote there. Runs lose nothing but time.
            Do so only while no other command is running.
    """
    from compogen.support.cache import cache_files, cache_folder

    files, sizes = cache_files(), Counter[str]()
    for path, size in files.items():
        sizes[path.parents[1].name] += size
    print(f"{cache_folder()}: {sizes.total() / 1e6:,.0f} MB")
    for part, size in sorted(sizes.items()):
        print(f"  {part:<12}{size / 1e6:>10,.0f} MB")
    if clear:
        for path in files:
            path.unlink(missing_ok=True)
        for folder in sorted({parent for path in files for parent in path.parents[:2]}, reverse=True):
            with suppress(OSError):  # it holds other files
                folder.rmdir()
        print("It is cleared.")
