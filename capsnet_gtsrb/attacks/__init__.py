"""CapsAttack, the black-box attack of the paper, and its measures."""
