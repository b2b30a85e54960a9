"""An OpenAI-compatible server over the pipelines. It needs `ovgenai[serve]`."""
