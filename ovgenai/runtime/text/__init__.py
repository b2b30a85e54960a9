"""Tokenizers, chat templates and chat history."""
