"""`compogen cache`."""

import shutil


def cache(clear: bool = False) -> None:
    """Show where the cache of frozen features is, and its size.

    Args:
        clear: Delete it. Runs lose nothing but time. Do so only while no other command is running.
    """
    from compogen.support.cache import PARTS, cache_folder, stored_bytes

    folder = cache_folder()
    sizes = {part: stored_bytes(folder / part) for part in PARTS}
    print(f"{folder}: {sum(sizes.values()) / 1e6:,.0f} MB")
    for part, size in sizes.items():
        if size:
            print(f"  {part:<12}{size / 1e6:>10,.0f} MB")
        if clear and (folder / part).exists():
            shutil.rmtree(folder / part)  # and nothing else, since COMPOGEN_CACHE may name a folder with other files
    if clear:
        print("It is cleared.")
