"""Preprocessing that families share: tile plans, patches, video sampling and audio segments."""
