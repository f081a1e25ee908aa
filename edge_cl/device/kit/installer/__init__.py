"""The installer that a kit carries to the board.

It runs there as `edge_cl_installer`, before edge-cl exists: so it imports only itself and the
standard library.
"""
