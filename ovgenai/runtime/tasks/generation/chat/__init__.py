"""Reasoning and tool calls: how each family is told of them, and how its replies are read."""
