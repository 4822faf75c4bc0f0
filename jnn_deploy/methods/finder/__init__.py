"""The finder's method.

frame -> sheets (its pyramid) -> scout -> candidates -> upright crops -> verifier -> verdicts

All arithmetic between the networks is in graphs too: see models/finder/arithmetic.py.
"""
