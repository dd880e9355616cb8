"""A seeded fault campaign: real runs are struck, looked over, run again and looked over again.

scenarios   what is run: a tiny project, its command and its simulated model
faults      what goes wrong, drawn from a seed
launcher    the process that forks each run, strikes it, and sees what it leaves running
invariants  what must hold afterwards
trials      one trial from start to end, and many of them
"""
