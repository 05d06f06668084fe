"""What can happen to a sign, beside small changes of its pixels."""
