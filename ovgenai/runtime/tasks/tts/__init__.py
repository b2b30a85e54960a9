"""Speech synthesis with Qwen3-TTS."""
