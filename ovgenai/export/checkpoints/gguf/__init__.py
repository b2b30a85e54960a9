"""GGUF files, the format of llama.cpp, seen as checkpoints."""
