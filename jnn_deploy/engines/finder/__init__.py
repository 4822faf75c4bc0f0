"""Running the finder.

frame -> sheets (its pyramid) -> scout -> places -> upright crops -> verifier -> verdicts
"""
