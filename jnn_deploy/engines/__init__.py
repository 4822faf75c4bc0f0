"""One file a back end, behind the contract in base.py. choice.py picks among them."""
