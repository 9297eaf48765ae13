"""Readers of other people's layouts, one a file. `registry` lists them, and says what each must offer."""
