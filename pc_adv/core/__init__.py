"""Victims, threats, attacks, training and storage that know neither clouds nor signs."""
