"""One reader for each format of cloud or mesh."""
