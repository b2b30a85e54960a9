"""What a change of weights or settings does to a model on the questions of its user."""
