"""The OpenAI-compatible endpoint: a gateway in front of replicas, on Ray Serve."""
