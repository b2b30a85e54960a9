"""Speech recognition and speech synthesis families."""
