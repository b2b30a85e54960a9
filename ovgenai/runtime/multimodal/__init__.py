"""Pictures, video and audio in a request: the token budget, preprocessing, encoders and pruning."""
