"""Keras model in, bundle out. The only package, with one backend, that needs TensorFlow."""
