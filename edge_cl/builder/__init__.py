"""Keras model in, bundle out. The only package, with one backend, that needs TensorFlow."""

BACKBONES = ("resnet18", "mobilenetv3-small", "mobilenetv3-large")
NETWORKS = ("mlp", "small-cnn", "resnet32", *BACKBONES)
"""Here, so that the command line knows them without importing TensorFlow."""
