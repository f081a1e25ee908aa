"""On a board: the service, cameras, sensors, deployment kits and the doctor."""
