"""Point clouds from published data sets, users' files and procedural shapes."""
