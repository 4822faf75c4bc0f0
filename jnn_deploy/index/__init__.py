"""An index of an archive: the kinds model's frame branch is cached, and each query is new.

adding:     scanning -> embedding -> packing -> catalogue -> segments
searching:  segments -> shortlist -> searching (with pictures, if a query needs them) -> ranking
"""
