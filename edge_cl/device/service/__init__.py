"""`edge-cl serve`: a camera, a live learner, an HTTP API with its page, and MQTT."""
