"""Our default image model: objects as cut-outs, laid over a background that is known only by its statistics."""
