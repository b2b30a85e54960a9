"""Vision-language families: each has a vision tower, a geometry and a prompt layout."""
