"""A rule applied to a model as it writes. See docs/serving.md."""
