"""`fedbench doctor`: does fedbench train correctly on this machine, and what makes it faster?"""
