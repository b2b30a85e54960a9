"""Text generation with language and vision-language models."""
