"""Qwen3-TTS: a talker chooses each frame's first code, a predictor the others, and a vocoder turns them into audio."""
