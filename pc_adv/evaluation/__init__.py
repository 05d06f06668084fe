"""Running attacks over a data set: reading the data, checking the model, batches and shards."""
