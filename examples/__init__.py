"""One small example of each thing that you can plug into pc-adv."""
