"""`edge-cl doctor`: does edge-cl work on this machine, and if not, what is the cure?"""
