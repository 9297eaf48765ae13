"""A file for each kind of shortcut. It finds candidates in the data, and gives each an edit and a control."""
