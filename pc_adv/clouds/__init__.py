"""Point clouds: their files, data sets, attacks, recipes and pictures."""
