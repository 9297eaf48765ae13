"""What a user asks for: learn, train, replay, evaluate, predict."""
