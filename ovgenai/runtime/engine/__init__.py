"""Running a decoder: KV cache backends, continuous batching, prefix caching and speculative decoding."""
