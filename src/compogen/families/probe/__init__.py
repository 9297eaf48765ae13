"""A readout on any frozen image model, with our replay."""
