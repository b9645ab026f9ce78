"""Several hosts at one job.

Every host runs the same code on its own copy of the folder, and only the first host's copy is kept.
Costly work is shared out, and the results are exchanged; the rest each host repeats. So they need
no common disk, and the methods need not know how many they are.
"""
