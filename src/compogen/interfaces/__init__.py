"""What the pipeline asks of a model, and the bases and schemas that families share. None of these is a family."""
