"""Media decoding: from files, bytes and arrays to RGB frames and audio samples."""
