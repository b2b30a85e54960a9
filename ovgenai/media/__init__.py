"""Files, bytes and arrays in; RGB frames out."""
