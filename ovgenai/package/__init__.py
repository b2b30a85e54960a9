"""The exported folder: its manifest, its files, and writing it in one step."""
