"""Documents to Markdown: DocTags, drafts from the text layer, loops and their recovery, and the output formats."""
