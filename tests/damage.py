def flip(path, at=-1, bit=0):
    """Flips one bit of a file. Doing so again mends it."""
    content = bytearray(path.read_bytes())
    content[at] ^= 1 << bit
    path.write_bytes(content)
