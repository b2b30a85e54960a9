"""Documents as typed blocks: from a text layer, a page model or an office file, and to each output format."""
